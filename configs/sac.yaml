# SAC learns from each step many times, so it suits games whose steps are slow to get.
#
#   playfleet train configs/sac.yaml --env Build/game --run-id replayed
default_settings:
  trainer_type: sac
  max_steps: 3e5
  summary_freq: 10000
  hyperparameters:
    buffer_size: 200000         # the replay buffer's capacity, in steps
    buffer_init_steps: 2000     # gathered before the first update
    batch_size: 256
    steps_per_update: 10        # about the number of agents; lower learns more from each step
    learning_rate: 3e-4
    learning_rate_schedule: constant
    init_entcoef: 0.5           # early exploration; 0.05 to 0.5 is usual for discrete actions
    tau: 0.005
    save_replay_buffer: false   # true makes checkpoints large, and spares a resume the refill
  network_settings:
    normalize: true
    hidden_units: 128
    num_layers: 2
  reward_signals:
    extrinsic:
      gamma: 0.99
      strength: 1.0
