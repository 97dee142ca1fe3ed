# Makes gateway.yaml ask for a bearer token:  --config gateway.yaml --config gateway-bearer-auth.yaml
#   GPUPROC_TOKEN_FILE  holds the accepted tokens, one on each line, and is read again when it changes
receivers:
  otlp:
    protocols:
      grpc: {auth: {authenticator: bearertokenauth}}
      http: {auth: {authenticator: bearertokenauth}}
extensions:
  bearertokenauth:
    filename: ${env:GPUPROC_TOKEN_FILE:-/etc/gpuproc/token}
    wait_for_token_file: true # or the collector would run on without the file
    retry_on_failure: {enabled: true, max_retries: 1, interval: 1s}
service:
  extensions: [file_storage, gpudelivery, bearertokenauth]
