/* The kernel counts start times and CPU times anew in a restore. The helper knows what came before. */
#include <linux/resource.h>
#include <linux/time.h>
#include <linux/times.h>

#include "shim.h"

#define TICK 10000000
#define SEEK_SET 0

/* The parts of a CPU clock's id. */
enum { BOTH = 0, USER = 1, THREAD = 4 };
#define CPU_CLOCK(id, parts) (~(unsigned)(id) << 3 | (parts))

/* The helper's answer for a descriptor that is of no stat file. */
#define OTHER_FILE 1

enum name { OTHER_NAME, STAT_FILE, STATUS_FILE, IPC_FILE };

static enum name name_of(const char *path)
{
	__u64 tail = '/';

	for (const char *at = path; at - path < PAGE; at++) {
		if ((at == path || (long)at % PAGE == 0) && !is_readable(at))
			break;
		if (*at)
			tail = tail << 8 | (__u8)*at;
		else if ((tail & 0xffffffffff) == 0x2f73746174) /* "/stat" */
			return STAT_FILE;
		else if (!header->emulates)
			break;
		else if (tail << 8 == 0x2f73746174757300) /* "/status" */
			return STATUS_FILE;
		else
			return tail >> 24 == 0x766970632f ? IPC_FILE : OTHER_NAME; /* "vipc/", and three letters */
	}
	return OTHER_NAME;
}

static unsigned mark_of(unsigned fd)
{
	return fd < MARKS ? fd : MARKS - 1;
}

/* Has the helper put the text of now behind a descriptor. Gives an error if the file's process is gone. */
static long renew(unsigned fd)
{
	unsigned mark = mark_of(fd);

	/* A checkpoint may come as soon as the helper has answered, and its restores look for the mark. */
	__atomic_fetch_or(&state->marks[mark / 8], 1 << mark % 8, __ATOMIC_RELAXED);
	long answer = ask_helper(STAT_FILE_CALL, fd, 0, 0, 0);

	if (answer == OTHER_FILE && mark < MARKS - 1)
		__atomic_fetch_and(&state->marks[mark / 8], ~(1 << mark % 8), __ATOMIC_RELAXED);
	return answer;
}

OWN_FRAME bool open_stat_file(struct call *call, const struct rule *rule)
{
	enum name name = call->arg[rule->flags] & O_PATH ? OTHER_NAME : name_of((const char *)call->arg[rule->path]);
	int process;

	if (name == OTHER_NAME)
		return false;
	long fd = call->number = as_asked(call);

	if (fd >= 0 && (name != STATUS_FILE || ((process = process_of(fd)) && key_of(process) > 0)))
		renew(fd);
	return true;
}

/* Programs such as top keep a stat file open, and read it again from its start. */
OWN_FRAME bool rewind_stat_file(struct call *call, const struct rule *rule)
{
	unsigned mark = mark_of(call->arg[0]);

	if (call->arg[rule->out] || (rule->flags >= 0 && (int)call->arg[rule->flags] != SEEK_SET) ||
	    !(state->marks[mark / 8] & 1 << mark % 8) || renew(call->arg[0]) != -ESRCH)
		return false;
	call->number = -ESRCH;
	return true;
}

static long earlier(int clock, bool of_children)
{
	long time = ask_helper(EARLIER_CPU_CALL, clock, of_children, 0, 0);

	return time < 0 ? 0 : time;
}

static void add_to_time(long *seconds, long *fraction, long unit, long time)
{
	time += *fraction * unit;
	*seconds += time / 1000000000;
	*fraction = time % 1000000000 / unit;
}

static void correct_clock(int clock, struct timespec *time)
{
	if (clock >= 0)
		clock = CPU_CLOCK(0, clock == CLOCK_THREAD_CPUTIME_ID ? THREAD : BOTH);
	if (clock >> 3 == -1)
		clock = CPU_CLOCK(id_of(clock & THREAD), clock & 7);
	add_to_time(&time->tv_sec, &time->tv_nsec, 1, earlier(clock, false));
}

static void correct_usage(int who, struct rusage *usage)
{
	int clock = CPU_CLOCK(id_of(who == RUSAGE_THREAD), who == RUSAGE_THREAD ? THREAD : BOTH);
	long user = earlier(clock | USER, who == RUSAGE_CHILDREN);

	add_to_time(&usage->ru_utime.tv_sec, &usage->ru_utime.tv_usec, 1000, user);
	add_to_time(&usage->ru_stime.tv_sec, &usage->ru_stime.tv_usec, 1000, earlier(clock, who == RUSAGE_CHILDREN) - user);
}

static void correct_ticks(bool of_children, long *user_ticks, long *system_ticks)
{
	int clock = CPU_CLOCK(id_of(false), BOTH);
	long user = earlier(clock | USER, of_children);

	*user_ticks += user / TICK;
	*system_ticks += (earlier(clock, of_children) - user) / TICK;
}

static bool is_cpu_clock(int clock)
{
	return clock == CLOCK_PROCESS_CPUTIME_ID || clock == CLOCK_THREAD_CPUTIME_ID || (clock < 0 && (clock & 3) != 3);
}

OWN_FRAME bool cpu_call(struct call *call)
{
	struct tms *ticks = (struct tms *)call->arg[0];
	long result, restore;

	if (call->number == __NR_clock_gettime && !is_cpu_clock(call->arg[0]))
		return false;
	do {
		restore = state->restore;
		result = as_asked(call);
		if (result < 0 || !restore || state->restored != id_of(false))
			continue;
		if (call->number == __NR_clock_gettime) {
			correct_clock(call->arg[0], (struct timespec *)call->arg[1]);
		} else if (call->number == __NR_getrusage) {
			correct_usage(call->arg[0], (struct rusage *)call->arg[1]);
		} else if (ticks) {
			correct_ticks(false, &ticks->tms_utime, &ticks->tms_stime);
			correct_ticks(true, &ticks->tms_cutime, &ticks->tms_cstime);
		}
	} while (restore != state->restore);
	call->number = result;
	return true;
}
