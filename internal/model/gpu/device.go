// Package gpu is the model of a GPU: its identity, its measured values and its holders.
package gpu

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"

	"github.com/gpuproc/gpuproc/internal/model/opt"
)

// MaxDevices bounds the boards and MIG instances of one host.
const MaxDevices = 512

// Device identifies a board or a MIG instance.
type Device struct {
	// ID is the board's UUID, or InstanceID for a MIG instance.
	ID string
	// Parent is the board's UUID on a MIG instance.
	Parent string
	Model  string
	// Index is the board's index, or -1.
	Index int
	// Minor is the N of the board's /dev/nvidiaN, or -1.
	Minor int
	// Aliases are the MIG-… UUIDs of an instance, one per compute instance.
	Aliases []string
	// Placement is the first memory slice of an instance, where the driver tells.
	Placement opt.Float
	// Partitioned says that the board is in MIG mode.
	Partitioned bool
}

// InstanceID returns the ID of a board's MIG instance.
func InstanceID(board string, instance int) string { return board + "/" + strconv.Itoa(instance) }

// Instance reports whether the device is a MIG instance.
func (d *Device) Instance() bool { return strings.Contains(d.ID, "/") }

// UUID returns the ID, or "" if that only stands in for one.
func (d *Device) UUID() string {
	if named, ok := Named(d.Name()); ok && named.ID == d.ID {
		return ""
	}
	return d.ID
}

// BoardID returns the ID of the device's board.
func (d *Device) BoardID() string { return cmp.Or(d.Parent, d.ID) }

// Board returns the board of a MIG instance.
func (d *Device) Board() Device {
	model, _, _ := strings.Cut(d.Model, " MIG ")
	return Device{ID: d.Parent, Model: model, Index: d.Index, Minor: d.Minor, Partitioned: true}
}

// Name returns what views call the device: 3 for a board, and 3-mig7 for its
// instance 7, which no spreadsheet takes for a date.
func (d *Device) Name() string {
	board, instance, isInstance := strings.Cut(d.ID, "/")
	if d.Index >= 0 {
		board = strconv.Itoa(d.Index)
	}
	if isInstance {
		return strings.TrimPrefix(board+"-mig"+instance, unknownBoard+"-")
	}
	return board
}

// unknownBoard stands in the ID of an instance whose board a file does not give.
const unknownBoard = "gpu"

var namePattern = regexp.MustCompile(`(?i)^(\d{1,4})?(?:-?mig(\d{1,6}))?$`)

// Named is the reverse of Name, for files that hold no UUID. Their IDs are gpu3 and gpu3/7.
func Named(name string) (d Device, ok bool) {
	m := namePattern.FindStringSubmatch(name)
	if m == nil || name == "" {
		return d, false
	}
	d = Device{ID: unknownBoard, Index: -1, Minor: -1}
	if index, err := strconv.Atoi(m[1]); err == nil {
		d.ID, d.Index = unknownBoard+strconv.Itoa(index), index
	}
	if instance, err := strconv.Atoi(m[2]); err == nil {
		if d.Index >= 0 {
			d.Parent = d.ID
		}
		d.ID = InstanceID(d.ID, instance)
	}
	return d, true
}

// Compare orders devices by index, each board before its instances.
func Compare(a, b *Device) int {
	return cmp.Or(cmp.Compare(uint(a.Index), uint(b.Index)), cmp.Compare(len(a.ID), len(b.ID)), cmp.Compare(a.ID, b.ID))
}
