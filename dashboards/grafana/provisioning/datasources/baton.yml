apiVersion: 1
datasources:
  - name: Baton's Prometheus
    uid: baton-prometheus
    type: prometheus
    access: proxy
    url: $BATON_PROMETHEUS_URL
    jsonData: {timeInterval: 1s}
