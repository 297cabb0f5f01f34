<mujoco model="rover">
  <option timestep="0.002" integrator="implicitfast"/>

  <visual>
    <headlight ambient="0.06 0.06 0.06" diffuse="0.52 0.58 0.7" specular="0 0 0"/>
  </visual>

  <asset>
    <material name="shell" rgba="0.95 0.97 1 1" specular="0.3" shininess="0.6"/>
    <material name="trim" rgba="0.98 0.45 0.12 1" specular="0.3" shininess="0.6"/>
    <material name="rubber" rgba="0.14 0.14 0.16 1" specular="0.05"/>
    <material name="metal" rgba="0.62 0.65 0.69 1" specular="0.6" shininess="0.7"/>
    <material name="glass" rgba="0.05 0.07 0.12 1" specular="0.9" shininess="0.9"/>
    <material name="eye" rgba="0.3 0.9 1 1" emission="1"/>
    <material name="tail" rgba="1 0.15 0.1 1" emission="0.8"/>

    <mesh name="hull" builtin="supersphere" params="48 0.45 0.45" scale="0.185 0.125 0.075" smoothnormal="true"/>
    <mesh name="belt" builtin="supersphere" params="48 0.45 0.45" scale="0.194 0.129 0.016" smoothnormal="true"/>
    <mesh name="deck" builtin="supersphere" params="32 0.4 0.4" scale="0.075 0.08 0.014" smoothnormal="true"/>
    <mesh name="head" builtin="supersphere" params="40 0.5 0.5" scale="0.068 0.098 0.056" smoothnormal="true"/>
    <mesh name="visor" builtin="supersphere" params="32 0.5 0.5" scale="0.03 0.078 0.038" smoothnormal="true"/>
    <mesh name="tyre" builtin="supersphere" params="40 1 0.5" scale="0.085 0.085 0.026" smoothnormal="true"/>
  </asset>

  <default>
    <geom contype="0" conaffinity="0" density="0" material="shell"/>
    <joint axis="0 1 0" damping="0.005" armature="0.002"/>
    <velocity kv="0.6" forcerange="-1.2 1.2"/>
    <default class="tread">
      <geom type="sphere" size="0.085" contype="1" mass="0.3" group="3"/>
    </default>
    <default class="caster">
      <geom type="sphere" size="0.025" contype="1" condim="1" priority="1" material="metal"/>
    </default>
    <default class="tyre">
      <geom type="mesh" mesh="tyre" zaxis="0 1 0" material="rubber"/>
    </default>
    <default class="rim">
      <geom type="cylinder" size="0.055 0.027" zaxis="0 1 0" material="trim"/>
    </default>
    <default class="spoke">
      <geom type="box" size="0.05 0.029 0.006"/>
    </default>
  </default>

  <worldbody>
    <light directional="true" dir="-0.45 -0.15 -0.9" diffuse="0.22 0.23 0.26" specular="0.3 0.3 0.3"/>
    <geom name="floor" type="plane" size="0 0 0.1" conaffinity="1"/>

    <body name="base" pos="0 0 0.085">
      <freejoint/>
      <inertial pos="-0.02 0 0.02" mass="4" diaginertia="0.05 0.06 0.06"/>
      <geom type="mesh" mesh="hull" pos="-0.02 0 0.035"/>
      <geom type="mesh" mesh="belt" pos="-0.02 0 0.02" material="trim"/>
      <geom type="mesh" mesh="deck" pos="-0.085 0 0.105" material="rubber"/>
      <geom type="capsule" size="0.008" fromto="-0.199 0.03 0.062 -0.196 0.065 0.062" material="tail"/>
      <geom type="capsule" size="0.008" fromto="-0.199 -0.03 0.062 -0.196 -0.065 0.062" material="tail"/>
      <geom class="caster" pos="-0.15 0 -0.06"/>
      <geom class="caster" pos="0.12 0 -0.059"/>

      <geom type="cylinder" size="0.036 0.008" pos="0.06 0 0.112" material="rubber"/>
      <geom type="cylinder" size="0.02 0.05" pos="0.06 0 0.16" material="metal"/>
      <geom type="mesh" mesh="head" pos="0.065 0 0.25"/>
      <geom type="cylinder" size="0.028 0.103" pos="0.06 0 0.25" zaxis="0 1 0" material="trim"/>
      <geom type="mesh" mesh="visor" pos="0.11 0 0.25" material="glass"/>
      <geom type="ellipsoid" size="0.005 0.012 0.017" pos="0.139 0.032 0.252" material="eye"/>
      <geom type="ellipsoid" size="0.005 0.012 0.017" pos="0.139 -0.032 0.252" material="eye"/>

      <body name="lidar" pos="0.06 0 0.338">
        <geom type="cylinder" size="0.05 0.01" pos="0 0 -0.026" material="metal"/>
        <geom type="cylinder" size="0.048 0.018" material="glass"/>
        <geom type="cylinder" size="0.05 0.007" pos="0 0 0.024" material="metal"/>
      </body>

      <body name="left_wheel" pos="0 0.158 0">
        <joint name="left"/>
        <geom class="tread"/>
        <geom class="tyre"/>
        <geom class="rim"/>
        <geom class="spoke"/>
        <geom class="spoke" euler="0 60 0"/>
        <geom class="spoke" euler="0 120 0"/>
      </body>
      <body name="right_wheel" pos="0 -0.158 0">
        <joint name="right"/>
        <geom class="tread"/>
        <geom class="tyre"/>
        <geom class="rim"/>
        <geom class="spoke"/>
        <geom class="spoke" euler="0 60 0"/>
        <geom class="spoke" euler="0 120 0"/>
      </body>
    </body>
  </worldbody>

  <actuator>
    <velocity name="left" joint="left"/>
    <velocity name="right" joint="right"/>
  </actuator>
</mujoco>
