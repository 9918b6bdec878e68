"""The rollout workers: starting them, giving them leases, and restarting what fails."""
