<mujoco>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <geom name="wall" type="box" pos="3.05 0 1" size="0.05 0.5 0.5"/>
  </worldbody>
</mujoco>
