apiVersion: 1
providers:
  - name: Baton
    type: file
    options:
      path: $BATON_GRAFANA_DASHBOARDS
