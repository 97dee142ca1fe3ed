package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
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

// runBesideScontrol runs the command from scontrol's directory. That of another installation on the PATH may ask another cluster.
func runBesideScontrol(ctx context.Context, command string, args ...string) (string, error) {
	scontrol, err := exec.LookPath("scontrol")
	if err != nil {
		return "", err
	}
	return run(ctx, filepath.Join(filepath.Dir(scontrol), command), args...)
}

func run(ctx context.Context, command string, args ...string) (string, error) {
	var out strings.Builder
	err := stream(ctx, commandTimeout, &out, command, args...)
	if err != nil {
		return "", err
	}
	return out.String(), nil
}

// ErrAbsent says that SLURM's commands are not installed here, or belong to no cluster.
var ErrAbsent = errors.New("SLURM is not set up here")

func stream(ctx context.Context, timeout time.Duration, out io.Writer, command string, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var complaints strings.Builder
	cmd := exec.CommandContext(ctx, command, args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = out, &complaints, time.Second
	// A user's SQUEUE_USERS and the like would filter the answer.
	cmd.Env = append(slices.DeleteFunc(os.Environ(), userSetting.MatchString), "TZ=UTC", "SLURM_TIME_FORMAT=standard")
	err := cmd.Run()
	said := strings.ReplaceAll(strings.TrimSpace(complaints.String()), "\n", "; ")
	switch {
	case err == nil:
		return nil
	case errors.Is(err, exec.ErrNotFound), unconfigured.MatchString(said):
		return fmt.Errorf("%s: %w: %s", command, ErrAbsent, cmp.Or(said, err.Error()))
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("%s has not answered in time", command)
	default:
		return fmt.Errorf("%s: %w: %s", command, err, said)
	}
}

var (
	userSetting  = regexp.MustCompile(`^(SQUEUE_|SCONTROL_|SINFO_|SACCT_|SLURM_CLUSTERS=)`)
	unconfigured = regexp.MustCompile(`establish a configuration source|Unable to process configuration file`)
)
