# SAC learns from each step many times, so it suits games whose steps are slow to get.
# It needs no tuning: set max_steps, and memory if the agent must remember.
#
#   playfleet train configs/sac.yaml --env Build/game --run-id replayed
default_settings:
  trainer_type: sac
  max_steps: 3e5
  summary_freq: 5000
  hyperparameters:
    buffer_size: 300000         # the replay buffer's capacity, in steps
    buffer_init_steps: 2000     # gathered before the first update
    batch_size: 128
    steps_per_update: auto      # settled once, from the speeds of the games and the learner
    learning_rate: 1e-3
    learning_rate_schedule: constant
    init_entcoef: 0.5
    target_networks: false      # CrossQ's critics, with batch norms; they need fewer steps
    save_replay_buffer: false   # true makes checkpoints large, and spares a resume the refill
  network_settings:
    normalize: true
    hidden_units: 128
    num_layers: 2
    # memory: {sequence_length: 64, memory_size: 128}
  reward_signals:
    extrinsic:
      gamma: 0.99
      strength: 1.0
