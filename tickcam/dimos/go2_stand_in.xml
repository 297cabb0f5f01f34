<!-- A few shapes of a Go2's size, for the kinematic base. It cannot walk. -->
<mujoco model="go2 stand-in">
  <option timestep="0.005"/>

  <default>
    <joint axis="0 1 0"/>
    <geom rgba="0.72 0.74 0.8 1"/>
    <default class="thigh">
      <geom type="capsule" size="0.025" fromto="0 0 0 -0.16 0 -0.13"/>
    </default>
    <default class="calf">
      <geom type="capsule" size="0.018" fromto="-0.16 0 -0.13 0 0 -0.27" rgba="0.15 0.15 0.15 1"/>
    </default>
  </default>

  <worldbody>
    <body name="base" pos="0 0 0.288">
      <freejoint/>
      <geom type="box" size="0.24 0.095 0.055"/>
      <geom type="box" size="0.04 0.05 0.06" pos="0.28 0 -0.01"/>
      <body name="FL_thigh" pos="0.19 0.14 0">
        <joint name="FL_thigh_joint"/>
        <geom class="thigh"/>
        <geom class="calf"/>
      </body>
      <body name="FR_thigh" pos="0.19 -0.14 0">
        <joint name="FR_thigh_joint"/>
        <geom class="thigh"/>
        <geom class="calf"/>
      </body>
      <body name="RL_thigh" pos="-0.19 0.14 0">
        <joint name="RL_thigh_joint"/>
        <geom class="thigh"/>
        <geom class="calf"/>
      </body>
      <body name="RR_thigh" pos="-0.19 -0.14 0">
        <joint name="RR_thigh_joint"/>
        <geom class="thigh"/>
        <geom class="calf"/>
      </body>
    </body>
  </worldbody>
</mujoco>
