groups:
  - name: baton
    rules:
      - alert: BatonDeviceLost
        expr: baton_device_lost == 1
        for: 5s
        labels: {severity: warning}
        annotations:
          summary: Device {{ $labels.device }} is lost
      # An evaluation that takes longer than this fires it too.
      - alert: BatonRunStalled
        expr: changes(baton_step[5m]) == 0 and baton_step offset 5m and baton_step
        labels: {severity: critical}
        annotations:
          summary: No step has ended for 5 minutes
      # NaN is the one value that differs from itself.
      - alert: BatonLossNotFinite
        expr: >-
          baton_loss != baton_loss or abs(baton_loss) == Inf
          or baton_skipped_steps_total > min_over_time(baton_skipped_steps_total[5m])
        labels: {severity: critical}
        annotations:
          summary: The loss or its gradient is not finite
      - alert: BatonCheckpointOld
        expr: baton_checkpoint_age_seconds > 1800
        labels: {severity: warning}
        annotations:
          summary: No checkpoint has been saved for 30 minutes
      - alert: BatonMemoryNearLimit
        expr: baton_device_memory_used_bytes / baton_device_memory_limit_bytes > 0.9
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Device {{ $labels.device }} uses over 90% of its memory
