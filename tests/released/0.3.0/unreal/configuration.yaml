default_settings: null
behaviors:
  Runner:
    trainer_type: ppo
    hyperparameters:
      batch_size: 1024
      buffer_size: 2002
      learning_rate: 0.003
      beta: 0.0
      epsilon: 0.2
      lambd: 0.95
      num_epoch: 8
      max_grad_norm: 0.0
      shared_critic: false
      learning_rate_schedule: constant
      beta_schedule: constant
      epsilon_schedule: constant
    network_settings:
      normalize: false
      hidden_units: 128
      num_layers: 2
      vis_encode_type: simple
      memory:
        sequence_length: 4
        memory_size: 128
      goal_conditioning_type: hyper
      deterministic: false
    reward_signals:
      extrinsic:
        gamma: 0.5
        strength: 1.0
        network_settings:
          normalize: false
          hidden_units: 128
          num_layers: 2
          vis_encode_type: simple
          memory: null
          goal_conditioning_type: hyper
          deterministic: false
    max_steps: 2001
    time_horizon: 2002
    summary_freq: 1000
    checkpoint_interval: 500000
    keep_checkpoints: 5
    even_checkpoints: false
    init_path: null
    threaded: false
    self_play: null
    behavioral_cloning: null
environment_parameters: null
env_settings:
  env_path: Build/game
  env_args:
  - --ledger=ledgers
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
  run_id: unreal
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
  engine: unreal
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
