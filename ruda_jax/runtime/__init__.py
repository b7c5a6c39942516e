"""What a run stands on: devices, hosts, checkpoints, logs and its work folder."""
