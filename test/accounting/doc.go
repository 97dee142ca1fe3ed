// Package accounting tests `gpuproc usage`, `jobs` and `gpus` on real servers, with histories whose truth is known.
package accounting
