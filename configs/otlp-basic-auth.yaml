# Adds a user name and a password to otlp.yaml or gateway.yaml:  --config otlp.yaml --config otlp-basic-auth.yaml
#   GPUPROC_USERNAME
#   GPUPROC_PASSWORD_FILE  holds the password, and is read again when it changes
exporters:
  otlp_http:
    auth: {authenticator: basicauth}
extensions:
  basicauth:
    client_auth:
      username: ${env:GPUPROC_USERNAME:-gpuproc}
      password_file: ${env:GPUPROC_PASSWORD_FILE:-/etc/gpuproc/password}
service:
  extensions: [file_storage, gpudelivery, basicauth]
