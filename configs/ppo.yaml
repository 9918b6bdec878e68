# PPO, the trainer to try first. It needs no tuning: set max_steps, and memory if the agent
# must remember. If the game's steps are slow to get, sac.yaml needs far fewer of them.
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
    buffer_size: 512        # steps for each update; it grows by itself with the number of agents
    buffers_per_update: 12  # so each step is learned from in this many updates
    batch_size: 256
    num_epoch: 2            # `auto` fits it to the time that the games leave the learner
    learning_rate: 1e-3
    learning_rate_schedule: linear
    beta: 3e-3
    epsilon: 0.2
    lambd: 0.95
  network_settings:
    normalize: true
    hidden_units: 64
    num_layers: 2
    # memory: {sequence_length: 64, memory_size: 128}
  reward_signals:
    extrinsic:
      gamma: 0.995          # looks about 1 / (1 - gamma) steps ahead
      strength: 1.0
