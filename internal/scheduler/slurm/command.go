package slurm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const commandTimeout = 15 * time.Second

// runner runs one of SLURM's commands and returns its output.
type runner func(ctx context.Context, command string, args ...string) (string, error)

// Installed reports whether SLURM's commands are on the PATH.
func Installed() bool {
	_, err := exec.LookPath("scontrol")
	return err == nil
}

// NodeName returns SLURM's name of this host.
func NodeName(ctx context.Context) string { return nodeName(ctx, run) }

func nodeName(ctx context.Context, run runner) string {
	host, _ := os.Hostname()
	host, _, _ = strings.Cut(host, ".")
	out, _ := run(ctx, "scontrol", "show", "aliases", host)
	if names := strings.Fields(out); len(names) > 0 {
		return names[0]
	}
	return host
}

// Ping reports why the controller cannot be asked about a node, or nil.
func Ping(ctx context.Context, node string) error {
	_, err := run(ctx, "squeue", "--noheader", "--nodelist="+node, "--format=%A")
	return err
}

// runBesideScontrol runs the command from scontrol's directory. That of another installation on the PATH may ask another cluster.
func runBesideScontrol(ctx context.Context, command string, args ...string) (string, error) {
	scontrol, err := exec.LookPath("scontrol")
	if err != nil {
		return "", err
	}
	return run(ctx, filepath.Join(filepath.Dir(scontrol), command), args...)
}

func run(ctx context.Context, command string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, commandTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, command, args...)
	cmd.WaitDelay = time.Second
	// A user's SQUEUE_USERS and the like would filter the answer.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "SQUEUE_") || strings.HasPrefix(v, "SCONTROL_") || strings.HasPrefix(v, "SINFO_")
	})
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("%s: %w: %s", command, err, strings.ReplaceAll(strings.TrimSpace(string(exit.Stderr)), "\n", "; "))
	}
	return string(out), err
}
