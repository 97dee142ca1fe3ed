# Adds a bearer token to otlp.yaml or gateway.yaml:  --config otlp.yaml --config otlp-bearer-auth.yaml
#   GPUPROC_TOKEN_FILE  holds the token, and is read again when it changes
exporters:
  otlp_http:
    auth: {authenticator: bearertokenauth}
extensions:
  bearertokenauth:
    filename: ${env:GPUPROC_TOKEN_FILE:-/etc/gpuproc/token}
    wait_for_token_file: true # or the collector would run on without the file
    retry_on_failure: {enabled: true, max_retries: 1, interval: 1s}
service:
  extensions: [file_storage, gpudelivery, bearertokenauth]
