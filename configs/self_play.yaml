# Two sides that learn by playing each other: a board game, a card game or a duel.
#
#   playfleet train configs/self_play.yaml --env Build/game --num-envs 4 --run-id duel
#   playfleet match duel random --episodes 200
#
# In Unity, give the sides different Team Ids, and end a game with a positive reward for the
# winner, a negative one for the loser, and 0 for a draw. A PettingZoo game with two agents needs
# nothing more. For teams of several agents, see poca_self_play.yaml.
default_settings:
  trainer_type: ppo
  max_steps: 2e5            # only the learning side's steps count; raise it for a deeper game
  time_horizon: 128
  summary_freq: 20000
  hyperparameters:
    buffer_size: 1024
    buffers_per_update: 8
    batch_size: 256
    num_epoch: 2
    learning_rate: 1e-3
    learning_rate_schedule: linear
    beta: 0.2               # keeps the games varied, so that it learns more than one line of play
    beta_schedule: constant
    epsilon: 0.2
    lambd: 0.95
  network_settings:
    normalize: true
    hidden_units: 128
    num_layers: 2
  reward_signals:
    extrinsic:
      gamma: 0.95           # about 20 moves ahead; in a real-time game, raise it to 0.995
      strength: 1.0
  self_play:
    prioritized: true       # meet most often the past selves that are hardest to beat
    save_steps: 4000        # a snapshot joins the pool of opponents this often
    window: 10              # the pool's size; it spans the whole run
    swap_steps: 250         # opponent steps between draws from the pool
    team_change: 4000       # then the other side learns
    play_against_latest_model_ratio: 0.1
