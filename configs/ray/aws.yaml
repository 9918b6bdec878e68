# A GPU head for the learner, and CPU spot workers that are started while a run needs them.
# Put in the three ids that end in CHANGE-ME.
# It needs Ray 2.61, and so Python 3.11 or newer, here and on the nodes.
#
#   pip install boto3
#   pip wheel --no-deps -w dist .
#   ray up configs/ray/aws.yaml
#
# No node has a public address, so run Ray's commands from inside the VPC or over a VPN.
# `ray down` deletes the head's disk: train with --results-dir s3://BUCKET/results.
cluster_name: playfleet
auth_mode: token
max_workers: 20
upscaling_speed: 20
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-west-2
  use_internal_ips: true
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 4, GPU: 1}  # of 8 CPUs; the rest are left to the coordinator and Ray
    node_config:
      InstanceType: g5.2xlarge
      # Ubuntu 24.04 with NVIDIA's driver. The workers use it too, so all have one Python.
      ImageId: &image ami-CHANGE-ME
      NetworkInterfaces: &network
        - DeviceIndex: 0
          AssociatePublicIpAddress: false
          SubnetId: subnet-CHANGE-ME  # private, with a NAT gateway for pip and apt
          # It must admit all traffic from itself, and SSH from you. The group that Ray would
          # make admits SSH from everywhere.
          Groups: [sg-CHANGE-ME]
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  engines:
    min_workers: 0
    max_workers: 20
    resources: {CPU: 16}
    node_config:
      InstanceType: c7i.4xlarge
      InstanceMarketOptions: {MarketType: spot}
      ImageId: *image
      NetworkInterfaces: *network
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 120, VolumeType: gp3}}

# Add your config and build here for `ray submit`, such as ~/game: ./Builds/Linux
file_mounts:
  ~/wheels: ./dist

setup_commands:
  - sudo apt-get update
  - >-
    sudo apt-get install --yes -o DPkg::Lock::Timeout=300
    python3-venv xvfb libgl1 libgl1-mesa-dri libglu1-mesa mesa-vulkan-drivers
    libxcursor1 libxi6 libxinerama1 libxrandr2 libxss1 libxxf86vm1
  - python3 -m venv ~/venv
  - grep -q venv/bin ~/.bashrc || echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc
  - ~/venv/bin/pip install --force-reinstall --no-deps ~/wheels/playfleet-*.whl
head_setup_commands:
  # A Blackwell card needs cu130, and driver 580 or later.
  - ~/venv/bin/pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cu126
  - ~/venv/bin/pip install "$(ls ~/wheels/playfleet-*.whl)[cluster]" ray==2.61.0 boto3
worker_setup_commands:
  - ~/venv/bin/pip install torch==2.13.0 --index-url https://download.pytorch.org/whl/cpu
  - ~/venv/bin/pip install "$(ls ~/wheels/playfleet-*.whl)[cluster]" ray==2.61.0

# With these health checks Ray gives up on a reclaimed node after about 8 s, not 62.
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
