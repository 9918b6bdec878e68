"""PPO, SAC, POCA and behavioral cloning."""
