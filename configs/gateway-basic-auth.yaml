# Makes gateway.yaml ask for a user name and a password:  --config gateway.yaml --config gateway-basic-auth.yaml
#   GPUPROC_HTPASSWD_FILE  holds the accepted users, as htpasswd writes them, and is read again when it changes
receivers:
  otlp:
    protocols:
      grpc: {auth: {authenticator: basicauth}}
      http: {auth: {authenticator: basicauth}}
extensions:
  basicauth:
    htpasswd:
      file: ${env:GPUPROC_HTPASSWD_FILE:-/etc/gpuproc/htpasswd}
service:
  extensions: [file_storage, gpudelivery, basicauth]
