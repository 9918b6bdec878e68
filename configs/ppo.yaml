# PPO, the trainer to try first. It suits games that produce steps quickly.
#
#   playfleet train configs/ppo.yaml --env Build/game --num-envs 4 --run-id first
#
# default_settings serves every behavior in the game, whatever its name. To treat one
# differently, list it under `behaviors:` with only the keys that differ.
default_settings:
  trainer_type: ppo
  max_steps: 1e6            # agent steps, over all games; the run stops exactly here
  time_horizon: 128         # long enough to hold an action and the reward that it earns
  summary_freq: 20000
  hyperparameters:
    buffer_size: 10240      # steps for each update; more is steadier and slower
    batch_size: 512         # 32 to 256 is usual for discrete actions
    learning_rate: 3e-4
    learning_rate_schedule: linear
    beta: 5e-3              # raise it if the entropy collapses before the return rises
    epsilon: 0.2
    lambd: 0.95
    num_epoch: 3
  network_settings:
    normalize: true         # for observations that are not already near [-1, 1]
    hidden_units: 128
    num_layers: 2
  reward_signals:
    extrinsic:
      gamma: 0.99           # looks about 1 / (1 - gamma) steps ahead
      strength: 1.0
