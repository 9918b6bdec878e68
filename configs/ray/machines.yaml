# A Ray cluster of your own Linux machines, which you reach by SSH. Put in their addresses and your
# user. Each needs Python of one version, its venv package, rsync and, for cameras, Xvfb and Mesa.
# It needs Ray 2.61, and so Python 3.11 or newer, here and on the nodes.
#
#   pip wheel --no-deps -w dist .
#   RAY_UP_enable_autoscaler_v2=0 ray up configs/ray/machines.yaml
#
# Without that variable, Ray 2.61 starts one worker too few. Ray's ports are guarded by the token
# and are not encrypted: keep the machines on a private network.
cluster_name: playfleet
auth_mode: token
provider:
  type: local
  head_ip: 192.168.1.10
  worker_ips: [192.168.1.11, 192.168.1.12]
auth:
  ssh_user: ubuntu

# Add your config and build here for `ray submit`, such as ~/game: ./Builds/Linux
file_mounts:
  ~/wheels: ./dist

setup_commands:
  - python3 -m venv ~/venv
  - grep -q venv/bin ~/.bashrc || echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc
  - ~/venv/bin/pip install --force-reinstall --no-deps ~/wheels/playfleet-*.whl
  - ~/venv/bin/pip install "$(ls ~/wheels/playfleet-*.whl)[cluster]" ray==2.61.0

# With these health checks Ray gives up on a silent node after about 8 s, not 62.
# The Jobs API stays on the head's loopback; `ray dashboard` opens a tunnel to it.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536;
    RAY_health_check_period_ms=1000
    RAY_health_check_timeout_ms=2000
    RAY_health_check_failure_threshold=3
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
