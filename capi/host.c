/* What is known of the host program from the moment it loads the library. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "internal.h"

static pid_t loader;
static struct rlimit file_limit;
static int file_limit_known;
static char *library_path;
static struct sigaction host_actions[NSIG];

/* Go's handlers would enter a runtime that has no threads here, also by way of a copy that the child loads. */
static void restore_signals(void)
{
	extern char __ehdr_start[] __attribute__((visibility("hidden"))), etext[] __attribute__((visibility("hidden")));
	struct sigaction present;

	for (int number = 1; number < NSIG; number++) {
		if (sigaction(number, NULL, &present) == 0 && (char *)present.sa_sigaction >= __ehdr_start && (char *)present.sa_sigaction < etext)
			(void)sigaction(number, &host_actions[number], NULL);
	}
}

/* The priority puts this before the constructor that starts Go. */
__attribute__((constructor(101))) static void remember_host(void)
{
	Dl_info library;

	loader = getpid();
	for (int number = 1; number < NSIG; number++)
		(void)sigaction(number, NULL, &host_actions[number]);
	(void)pthread_atfork(NULL, NULL, restore_signals);
	file_limit_known = getrlimit(RLIMIT_NOFILE, &file_limit) == 0;
	/* Resolved now: the name may be relative, and the host may change directory. */
	if (dladdr(&loader, &library) != 0 && library.dli_fname != NULL)
		library_path = realpath(library.dli_fname, NULL);
}

const char *dbc_library_path(void)
{
	return library_path;
}

void dbc_restore_file_limit(void)
{
	if (file_limit_known)
		(void)setrlimit(RLIMIT_NOFILE, &file_limit);
}

int dbc_forked(void)
{
	return getpid() != loader;
}
