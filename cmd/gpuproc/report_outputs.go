package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/gpuproc/gpuproc/internal/analysis/report"
	"github.com/gpuproc/gpuproc/internal/cli/report/render"
)

// stdoutName stands for standard output in place of a file.
const stdoutName = "-"

// takesStdout reports whether standard output is kept for the JSON or the page.
func (f *reportFlags) takesStdout() bool { return f.json == stdoutName || f.html == stdoutName }

// namedFile is a path with the flag that gave it.
type namedFile struct{ flag, path string }

// checkOutputs refuses an output that cannot be written, or that would overwrite an input or another output.
func (f *reportFlags) checkOutputs(command []string) error {
	if f.record == stdoutName || f.profile == stdoutName || (f.json == stdoutName && f.html == stdoutName) {
		return errors.New("standard output takes either --json or --html; give the other outputs a file")
	}
	if f.profile != "" && (f.prometheus != "" || f.connect != "" || !f.stacks) {
		return errors.New("--profile needs stacks, which only a watch of this host or its recording has; leave it out")
	}
	taken := []namedFile{{"--recording", f.recording}, {"--compare", f.compare}, {"--requests", f.requests}, {"--http-config", f.httpConfig}}
	for _, word := range command {
		_, err := os.Stat(word)
		if err == nil {
			taken = append(taken, namedFile{"the command", word})
		}
	}
	for _, output := range []namedFile{{"--record", f.record}, {"--json", f.json}, {"--html", f.html}, {"--profile", f.profile}} {
		if output.path == "" || output.path == stdoutName {
			continue
		}
		err := checkWritable(output)
		if err != nil {
			return err
		}
		for _, path := range report.ClientFiles(f.requests, filepath.Base(destination(output.path))) {
			taken = append(taken, namedFile{"--requests", path})
		}
		for _, other := range taken {
			if other.path != "" && isSameFile(output.path, other.path) {
				return fmt.Errorf("%s would overwrite %s, the file of %s; give it another name", output.flag, other.path, other.flag)
			}
		}
		taken = append(taken, output)
	}
	return nil
}

// isSameFile sees through links, also those to a file that does not exist yet. A device, such as /dev/null, loses nothing.
func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	if errA == nil && errB == nil {
		return infoA.Mode().IsRegular() && os.SameFile(infoA, infoB)
	}
	dirA, nameA := filepath.Split(destination(a))
	dirB, nameB := filepath.Split(destination(b))
	infoA, errA = os.Stat(dirA + ".")
	infoB, errB = os.Stat(dirB + ".")
	return nameA == nameB && errA == nil && errB == nil && os.SameFile(infoA, infoB)
}

// destination returns the path that a chain of links ends in. It is not cleaned, because ".." may come after a link.
func destination(path string) string {
	const maxLinks = 40
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if dir, _ := filepath.Split(path); !filepath.IsAbs(target) {
			target = dir + target
		}
		path = target
	}
	return path
}

func checkWritable(output namedFile) error {
	target := filepath.Dir(destination(output.path))
	info, err := os.Stat(output.path)
	if err == nil {
		if info.IsDir() {
			return fmt.Errorf("%s: %s is a directory; give a file's name", output.flag, output.path)
		}
		target = output.path
	}
	err = unix.Access(target, unix.W_OK)
	if err != nil {
		return fmt.Errorf("%s: %s: %w; give a file that you can write", output.flag, target, err)
	}
	return nil
}

// write writes each form of the report, whatever becomes of the others.
func (f *reportFlags) write(stdout io.Writer, r *report.Report) error {
	stdout = closable{stdout}
	err := save(f.profile, stdout, r, render.Profile)
	if f.profile != "" && len(r.Costs) == 0 {
		complain(errors.New("--profile: no GPU time was lost at a Python stack that could be read, so the profile is empty"))
	}
	if f.json == stdoutName {
		return errors.Join(err, save(f.html, stdout, r, render.HTML), render.JSON(stdout, r))
	}
	err = errors.Join(err, save(f.json, stdout, r, render.JSON), save(f.html, stdout, r, render.HTML))
	if f.takesStdout() {
		return err
	}
	if f.relay != nil { // Standard output is the command's.
		stdout = closable{os.Stderr}
	}
	return errors.Join(err, f.text()(stdout, r))
}

func (f *reportFlags) text() func(io.Writer, *report.Report) error {
	if f.full {
		return render.Text
	}
	return render.Screen
}

// closable is an output whose reader may leave early, as head does. That is no error.
type closable struct{ io.Writer }

func (c closable) Write(p []byte) (int, error) {
	n, err := c.Writer.Write(p)
	if errors.Is(err, unix.EPIPE) {
		return len(p), nil
	}
	return n, err
}

// surviveClosedPipes keeps a message to a closed standard output or error from ending this program.
// The signal is caught and not ignored, since a command would inherit the latter.
func surviveClosedPipes() { signal.Notify(make(chan os.Signal, 1), unix.SIGPIPE) }

// save writes one form. If its file cannot be written after all, it goes to a temporary one.
func save(path string, stdout io.Writer, r *report.Report, form func(io.Writer, *report.Report) error) error {
	switch path {
	case "":
		return nil
	case stdoutName:
		return form(stdout, r)
	}
	var content bytes.Buffer
	err := form(&content, r)
	if err != nil {
		return err
	}
	err = os.WriteFile(path, content.Bytes(), 0o644)
	if err == nil {
		return nil
	}
	spare, spareErr := os.CreateTemp("", "gpuproc-*-"+filepath.Base(path))
	if spareErr != nil {
		return err
	}
	_, spareErr = spare.Write(content.Bytes())
	if errors.Join(spareErr, spare.Close()) != nil {
		return err
	}
	return fmt.Errorf("%w; the report is in %s instead", err, spare.Name())
}
