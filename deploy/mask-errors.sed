# Edits the main.go that ocb writes. The error that ends the command goes past the logger, and can quote a configuration.
/^\t"os"$/a\
	ourtelemetry "github.com/gpuproc/gpuproc/internal/service/telemetry"
/cmd := otelcol.NewCommand(params)/a\
	cmd.SetErr(ourtelemetry.Stderr)
