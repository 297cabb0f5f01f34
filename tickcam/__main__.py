"""`python -m tickcam` is the `tickcam` command."""

from tickcam.cli.main import main

if __name__ == "__main__":
    main()
