// Package job tests `gpuproc job` on real servers that hold a simulated cluster's history.
package job
