/* Reads the table that package identity writes. It may change at any moment, so no offset is trusted. */
#include "shim.h"

#define ALL_MOUNTS (1ULL << 63)
#define OTHER_FILE_SYSTEM (1ULL << 63)
#define STORE_TAG (1ULL << 48)

void nap(void)
{
	static const long time[2] = { 0, 50000 };

	own_call((long)time, 0, 0, 0, __NR_nanosleep);
}

/* Gives false if there is no room to map the table. */
bool begin(struct reading *r)
{
	for (int spins = 0; (r->sequence = header->sequence) & 1; spins++) {
		if (spins > 1000)
			nap();
	}
	__u64 place = state->larger, needed = header->size;

	if (needed > (place ? 1ULL << (place & 63) : STATE - CODE)) {
		/* From a size of zero this maps the same pages anew, so other threads can go on reading the old mapping. */
		int bits = 64 - __builtin_clzll(needed - 1);
		long address = own_call(CODE, 0, 1L << bits, MREMAP_MAYMOVE, __NR_mremap);

		if (address < 0)
			return false;
		state->larger = place = address | bits;
	}
	r->table = (const char *)(place ? place & ~63ULL : CODE);
	r->size = place ? 1ULL << (place & 63) : STATE - CODE;
	return true;
}

/* Of several entries, the one with that change time, or else the newest. */
static const struct entry *find(const struct reading *r, __u64 device, __u64 inode, __s64 mounted, __s64 changed)
{
	__u64 bucket = header->buckets + 4ULL * ((inode + (__u32)device * 40503ULL) & header->mask);
	const struct entry *newest = NULL, *e;

	if (bucket + 4 > r->size)
		return NULL;
	for (__u64 at = *(const __u32 *)(r->table + bucket); at && at + sizeof(*e) <= r->size && current(r); at = e->next) {
		e = (const struct entry *)(r->table + at);
		if (e->inode != inode || e->device != device || e->since > mounted)
			continue;
		if (!changed || e->real_changed == changed)
			return e;
		if (!newest)
			newest = e;
	}
	return newest;
}

const struct entry *device_of(const struct reading *r, __u64 device)
{
	return find(r, device, 0, __INT64_MAX__, 0);
}

const struct entry *file_of(const struct reading *r, const struct entry *device, __u64 inode, __s64 changed)
{
	const struct entry *own = inode ? find(r, device->device, inode, device->since, 0) : NULL;

	return own ? own : find(r, device->number | ALL_MOUNTS, inode, device->since, changed);
}

__u64 number_of(const struct entry *device, const struct entry *file, __u64 inode)
{
	if (file)
		return file->number;
	if (device->flags & MIXED)
		return inode ^ (inode & OTHER_FILE_SYSTEM ? OTHER_FILE_SYSTEM : STORE_TAG);
	return inode;
}
