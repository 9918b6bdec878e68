default_settings: null
behaviors:
  Duel:
    trainer_type: poca
    hyperparameters:
      batch_size: 64
      buffer_size: 256
      learning_rate: 0.0003
      beta: 0.005
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 3
      learning_rate_schedule: linear
      beta_schedule: linear
      epsilon_schedule: linear
    network_settings:
      normalize: true
      hidden_units: 8
      num_layers: 1
      vis_encode_type: simple
      memory:
        sequence_length: 4
        memory_size: 8
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        gamma: 0.99
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
    max_steps: 1201
    time_horizon: 16
    summary_freq: 400
    checkpoint_interval: 500000
    keep_checkpoints: 5
    even_checkpoints: false
    init_path: null
    threaded: false
    self_play:
      save_steps: 400
      team_change: 800
      swap_steps: 200
      window: 2
      play_against_latest_model_ratio: 0.5
      initial_elo: 1200.0
    behavioral_cloning: null
environment_parameters:
  size:
    curriculum:
    - name: first
      value:
        sampler_type: constant
        sampler_parameters:
          seed: -1
          value: 1.0
      completion_criteria:
        behavior: Duel
        measure: progress
        min_lesson_length: 0
        signal_smoothing: true
        threshold: 0.3
        require_reset: false
    - name: second
      value:
        sampler_type: constant
        sampler_parameters:
          seed: -1
          value: 2.0
      completion_criteria: null
env_settings:
  env_path: Build/game
  env_args:
  - --game=duel
  base_port: 5005
  num_envs: 1
  num_areas: 1
  timeout_wait: 60
  seed: 1
  max_lifetime_restarts: 10
  restarts_rate_limit_n: 1
  restarts_rate_limit_period_s: 60
engine_settings:
  width: 84
  height: 84
  quality_level: 5
  time_scale: 20.0
  target_frame_rate: -1
  capture_frame_rate: 60
  no_graphics: false
  no_graphics_monitor: false
checkpoint_settings:
  run_id: poca
  results_dir: results
  initialize_from: null
  resume: false
  auto_resume: false
  force: false
  inference: false
  load_model: false
  train_model: false
torch_settings:
  device: null
fleet_settings:
  engine: unity
  transport: socket
  in_process: null
  autoreset: null
  image_layouts: {}
  teams: {}
  reproducible: false
  target_return: null
  target_returns: {}
  time_limit: null
  hang_timeout: null
  max_lag: 1
  recovery_interval: 30.0
  recycle_after_steps: null
  recycle_above_mb: null
  address: null
  engine_cpus: 1.0
  engine_gpus: 0.0
  engine_resources: {}
  learner_cpus: 1.0
  ship_build: true
  listen_host: 127.0.0.1
  fixed_ports: false
  inherit_defaults: true
  side_channels: []
  statistics_sinks: []
  format_version: 1
debug: false
