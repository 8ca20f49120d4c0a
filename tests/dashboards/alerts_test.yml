# For `promtool test rules`: each alert fires when it should, and not before.
rule_files: [../../dashboards/alerts.yml]
evaluation_interval: 5s
tests:
  - interval: 5s
    input_series:
      - {series: 'baton_device_lost{device="phone"}', values: 0 1 1 1 0}
      - {series: 'baton_device_lost{device="server"}', values: 0 1 0 0 0}
    alert_rule_test:
      - {eval_time: 5s, alertname: BatonDeviceLost}
      - eval_time: 10s
        alertname: BatonDeviceLost
        exp_alerts:
          - {exp_labels: {device: phone, severity: warning}, exp_annotations: {summary: Device phone is lost}}
      - {eval_time: 20s, alertname: BatonDeviceLost}
  - interval: 1m
    input_series:
      - {series: 'baton_step{instance="stuck"}', values: 0 0 1 2+0x10}
      - {series: 'baton_step{instance="ended"}', values: 0 1 2 3 4 5 stale}
      - {series: 'baton_step{instance="going"}', values: 0+1x12}
    alert_rule_test:
      - {eval_time: 1m, alertname: BatonRunStalled}
      - {eval_time: 6m, alertname: BatonRunStalled}
      - eval_time: 570s
        alertname: BatonRunStalled
        exp_alerts:
          - exp_labels: {instance: stuck, severity: critical}
            exp_annotations: {summary: No step has ended for 5 minutes}
  - interval: 1m
    input_series:
      - {series: baton_loss, values: 1 NaN 1 Inf 1+0x10}
      - {series: baton_skipped_steps_total, values: 0+0x4 1+0x10}
    alert_rule_test:
      - {eval_time: 0m, alertname: BatonLossNotFinite}
      - eval_time: 1m
        alertname: BatonLossNotFinite
        exp_alerts: &not_finite
          - {exp_labels: {severity: critical}, exp_annotations: {summary: The loss or its gradient is not finite}}
      - {eval_time: 2m, alertname: BatonLossNotFinite}
      - {eval_time: 3m, alertname: BatonLossNotFinite, exp_alerts: *not_finite}
      - {eval_time: 5m, alertname: BatonLossNotFinite, exp_alerts: *not_finite}
      - {eval_time: 11m, alertname: BatonLossNotFinite}
  - interval: 1m
    input_series:
      - {series: baton_checkpoint_age_seconds, values: 0+60x40}
      - {series: 'baton_device_memory_used_bytes{device="phone"}', values: 80 95 95 95}
      - {series: 'baton_device_memory_limit_bytes{device="phone"}', values: 100+0x3}
    alert_rule_test:
      - {eval_time: 30m, alertname: BatonCheckpointOld}
      - eval_time: 31m
        alertname: BatonCheckpointOld
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: No checkpoint has been saved for 30 minutes}
      - {eval_time: 1m, alertname: BatonMemoryNearLimit}
      - eval_time: 2m
        alertname: BatonMemoryNearLimit
        exp_alerts:
          - exp_labels: {device: phone, severity: warning}
            exp_annotations: {summary: Device phone uses over 90% of its memory}
