"""What DimOS loads: its blueprints, modules and adapters. Only this folder imports dimos."""
