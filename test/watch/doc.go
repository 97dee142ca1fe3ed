// Package watch tests what `gpuproc report` does beside a real command: that the command runs as it would alone,
// and that its Python stacks are read and charged rightly.
package watch
