package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"
)

// filterFlagNames are the flags that narrow what a command shows.
var filterFlagNames = []string{"user", "account", "partition", "cause", "namespace", "job", "pod", "host", "node", "gpus"}

// refuseEmptyFilters keeps a script's unset variable from choosing everything, as in a bill of all users.
func refuseEmptyFilters(cmd *cobra.Command, _ []string) error {
	for _, name := range filterFlagNames {
		flag := cmd.Flags().Lookup(name)
		// One with a default is no filter, such as the address on which monitor listens.
		if flag != nil && flag.Changed && flag.DefValue == "" && strings.TrimSpace(flag.Value.String()) == "" {
			return fmt.Errorf("--%s is empty; give it a value, or leave it out for all", name)
		}
	}
	return nil
}
