# A Ray cluster on AWS for multi-GPU campaigns: `ray up cluster.yaml`, from the checkout. See docs/cluster.md.
cluster_name: tracefuzz
max_workers: 8
auth_mode: token
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false  # A spot machine cannot be stopped and started again.

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It holds the store and the campaigns' heads, and no workers.
    node_config:
      InstanceType: m6i.2xlarge
      # Put in your region's id of an Ubuntu image, 22.04 or newer, with a current NVIDIA driver.
      # Ray's own default is Ubuntu 18.04, on which torch does not install.
      ImageId: &image ami-FILL-IN
      # The store is here, so the disk outlives the machine.
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3, DeleteOnTermination: false}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {}
    node_config:
      InstanceType: g5.xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}

# tracefuzz itself. A campaign sends its own project's files.
file_mounts:
  ~/tracefuzz: .
rsync_exclude: ["**/.*"]
rsync_filter: [.gitignore]

# Replaces Ray's own set-up, which installs a nightly build.
setup_commands:
  - type pipx || (sudo apt-get update -qq && sudo apt-get install -y -qq pipx)
  - test -x ~/venv/bin/pip || pipx run uv venv --seed --python 3.11 ~/venv
  - ~/venv/bin/pip install -q --constraint ~/tracefuzz/constraints.txt ~/tracefuzz boto3
  - grep -q venv/bin ~/.bashrc || echo 'export PATH="$HOME/venv/bin:$PATH"' >> ~/.bashrc
  # Add what your model imports, as in: ~/venv/bin/pip install transformers
head_setup_commands: []
worker_setup_commands: []
