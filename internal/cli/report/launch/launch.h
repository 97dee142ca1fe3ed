#include <sys/types.h>

// launch_spawn starts a program, with input, output and side as its descriptors 0, 1 and LAUNCH_SIDE unless they are -1.
// A helper has every signal blocked. Any other program gets the signals and limits with which gpuproc was started.
// It returns the PID, or minus the errno.
pid_t launch_spawn(const char *program, char **argv, char **envp, int input, int output, int side, int helper);

// launch_was_ignored says whether gpuproc was started with a signal ignored.
int launch_was_ignored(int signo);

// launch_raise gives this process a signal with its default action, and returns if that does not end it.
void launch_raise(int signo);

#define LAUNCH_SIDE 3
// This variable makes gpuproc's own program one of the helpers.
#define LAUNCH_ROLE "GPUPROC_LAUNCH_ROLE"
