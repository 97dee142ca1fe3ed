// Command gpuproc shows who holds each GPU and whether it does real work.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gpuproc/gpuproc/internal/cli/report/launch"
)

// version is set by the Makefile.
var version = "unknown"

// exitStatus ends the program without a message, for a command that has said what is wrong.
type exitStatus launch.Status

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", s.Code) }

func main() {
	root := &cobra.Command{
		Use:   "gpuproc",
		Short: "Who holds each GPU, and is it doing real work?",
		Long: "Who holds each GPU, and is it doing real work?\n" +
			"Without a command it prints one snapshot of this host, as `gpuproc top --once` does, and takes the same flags.",
		Version:       version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", inPlainWords(err), cmd.CommandPath())
	})
	root.PersistentPreRunE = refuseEmptyFilters
	addSnapshot(root)
	root.AddCommand(topCommand(), monitorCommand(), reportCommand(), jobCommand(), doctorCommand(), versionCommand())
	root.AddCommand(usageCommand(), jobsCommand(), gpusCommand())
	readNumbersAsTyped(root)

	// What nohup has set to be ignored stays so.
	heeded := append(slices.DeleteFunc([]os.Signal{syscall.SIGHUP}, signal.Ignored), os.Interrupt, syscall.SIGTERM)
	ctx, stop := signal.NotifyContext(context.Background(), heeded...)
	err := root.ExecuteContext(ctx)
	stop()
	if status, ok := errors.AsType[exitStatus](err); ok {
		launch.Status(status).Exit()
	} else if errors.Is(err, context.Canceled) {
		os.Exit(128 + int(syscall.SIGINT))
	} else if err != nil {
		complain(err)
		os.Exit(1)
	}
}

func complain(err error) { fmt.Fprintln(os.Stderr, "gpuproc:", err) }

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run:   func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), "gpuproc version", version) },
	}
}
