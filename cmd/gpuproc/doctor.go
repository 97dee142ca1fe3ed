package main

import (
	"cmp"
	"os"

	"github.com/spf13/cobra"

	"github.com/gpuproc/gpuproc/internal/cli/doctor"
)

func doctorCommand() *cobra.Command {
	var options doctor.Options
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Say what this host can measure, and how to get the rest",
		Long:  "Say what this host can measure, and how to get the rest.\nThe exit status is 1 if no GPU can be read or one is critical.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			report := doctor.Examine(cmd.Context(), options)
			write := report.WriteText
			if asJSON {
				write = report.WriteJSON
			}
			err := write(cmd.OutOrStdout())
			if err != nil || report.Passed() {
				return err
			}
			return exitStatus{Code: 1}
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "write JSON")
	cmd.Flags().StringVar(&options.RootPath, "root-path", cmp.Or(os.Getenv("HOST_ROOT"), "/"),
		"where the host's / is mounted; HOST_ROOT sets the default, as in the chart's pod")
	cmd.Flags().StringVar(&options.LibraryPath, "nvml-library", "", "path of libnvidia-ml.so.1 (default: the loader's search)")
	return cmd
}
