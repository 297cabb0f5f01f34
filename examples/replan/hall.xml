<mujoco model="hall">
  <option timestep="0.005" integrator="implicitfast"/>
  <worldbody>
    <light directional="true" dir="0.3 0.2 -1"/>
    <geom name="floor" type="plane" size="0 0 1" rgba="0.7 0.7 0.7 1"/>
    <geom type="box" pos="2 2 0.4" size="3 0.05 0.4"/>
    <geom type="box" pos="2 -2 0.4" size="3 0.05 0.4"/>
    <geom type="box" pos="-1 0 0.4" size="0.05 2 0.4"/>
    <geom type="box" pos="5 0 0.4" size="0.05 2 0.4"/>
    <body name="robot" pos="0 0 0.12">
      <joint name="x" type="slide" axis="1 0 0"/>
      <joint name="y" type="slide" axis="0 1 0"/>
      <geom type="cylinder" size="0.2 0.1" mass="10" rgba="0.2 0.4 0.9 1"/>
    </body>
  </worldbody>
  <actuator>
    <velocity name="vx" joint="x" kv="200"/>
    <velocity name="vy" joint="y" kv="200"/>
  </actuator>
</mujoco>
