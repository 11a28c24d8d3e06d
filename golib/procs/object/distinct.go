package object

import "deltabox/golib/sys/procfs"

// distinct tells which descriptors have the same description. Only those of one inode number need kcmp(2) for that.
type distinct map[uint64]*procfs.Distinct[*description]

func (all distinct) of(inode uint64) *procfs.Distinct[*description] {
	if all[inode] == nil {
		all[inode] = &procfs.Distinct[*description]{Resource: procfs.OpenFile}
	}
	return all[inode]
}

// add gives the record of an earlier descriptor of the same description, or else keeps this one. info is its fdinfo.
func (all distinct) add(ref procfs.Ref, info procfs.Fields, record *description) (first *description, seen bool, err error) {
	return all.of(info.Number("ino", 10)).Add(ref, record)
}
