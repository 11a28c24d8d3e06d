// Code generated from golib/api by `make generate`. DO NOT EDIT.

package main

// #include "internal.h"
import "C"

import (
	"deltabox/golib/api"
	"deltabox/golib/api/call"
)

//export dbgoLibraryOpenStore
func dbgoLibraryOpenStore(c_options *C.db_store_options) C.db_call_t {
	return start((*builder).writeOpenedStore, func(a *arguments) *call.Call[api.OpenedStore] {
		options := a.readStoreOptions(widen(a, c_options))
		a.beginStep("store_open", library)
		if a.err != nil {
			return nil
		}
		return library.OpenStore(options)
	})
}

//export dbgoLibraryDefaultStore
func dbgoLibraryDefaultStore(c_result **C.db_result) *C.db_error {
	return giveResult(c_result, (*builder).writeName, func(a *arguments) (none api.Name, _ error) {
		if a.err != nil {
			return none, a.err
		}
		return library.DefaultStore()
	})
}

//export dbgoLibraryProbe
func dbgoLibraryProbe(c_options *C.db_store_options) C.db_call_t {
	return start((*builder).writeChecks, func(a *arguments) *call.Call[api.Checks] {
		options := a.readStoreOptions(widen(a, c_options))
		a.beginStep("probe", library)
		if a.err != nil {
			return nil
		}
		return library.Probe(options)
	})
}

//export dbgoLibrarySurvey
func dbgoLibrarySurvey(c_path *C.char) C.db_call_t {
	return start((*builder).writeSurvey, func(a *arguments) *call.Call[api.Survey] {
		path := C.GoString(c_path)
		a.beginStep("store_survey", library)
		if a.err != nil {
			return nil
		}
		return library.Survey(path)
	})
}

//export dbgoLibraryGitPatch
func dbgoLibraryGitPatch(c_changes *C.db_change, c_change_count C.size_t, c_forms *C.db_form, c_form_count C.size_t) C.db_call_t {
	return start((*builder).writeData, func(a *arguments) *call.Call[api.Data] {
		changes := readList(a, "changes", c_changes, c_change_count, a.readChange)
		forms := readList(a, "forms", c_forms, c_form_count, a.readForm)
		a.beginStep("git_patch", library)
		if a.err != nil {
			return nil
		}
		return library.GitPatch(changes, forms)
	})
}

//export dbgoLibraryRenames
func dbgoLibraryRenames(c_changes *C.db_change, c_change_count C.size_t, c_forms *C.db_form, c_form_count C.size_t) C.db_call_t {
	return start((*builder).writeRenames, func(a *arguments) *call.Call[api.Renames] {
		changes := readList(a, "changes", c_changes, c_change_count, a.readChange)
		forms := readList(a, "forms", c_forms, c_form_count, a.readForm)
		a.beginStep("renames", library)
		if a.err != nil {
			return nil
		}
		return library.Renames(changes, forms)
	})
}

//export dbgoLibraryPatch
func dbgoLibraryPatch(c_changes *C.db_change, c_change_count C.size_t) C.db_call_t {
	return start((*builder).writeData, func(a *arguments) *call.Call[api.Data] {
		changes := readList(a, "changes", c_changes, c_change_count, a.readChange)
		a.beginStep("patch", library)
		if a.err != nil {
			return nil
		}
		return library.Patch(changes)
	})
}

//export dbgoLibraryApply
func dbgoLibraryApply(c_changes *C.db_change, c_change_count C.size_t, c_host_path *C.char) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		changes := readList(a, "changes", c_changes, c_change_count, a.readChange)
		hostPath := a.text("host_path", c_host_path)
		a.beginStep("apply", library)
		if a.err != nil {
			return nil
		}
		return library.Apply(changes, hostPath)
	})
}

//export dbgoLibraryReadLog
func dbgoLibraryReadLog(c_level C.int, c_result **C.db_result) *C.db_error {
	return giveResult(c_result, (*builder).writeLog, func(a *arguments) (none api.Log, _ error) {
		level := api.LogLevel(c_level)
		if a.err != nil {
			return none, a.err
		}
		return library.ReadLog(level)
	})
}

//export dbgoStoreSettle
func dbgoStoreSettle(c_store C.db_store_t) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		store := lookUp(a, storeHandles, c_store, false)
		a.beginStep("store_settle", store)
		if a.err != nil {
			return nil
		}
		return store.Settle()
	})
}

//export dbgoStoreStats
func dbgoStoreStats(c_store C.db_store_t, c_stats *C.db_stats) *C.db_error {
	return giveSized(c_stats, (*builder).writeStats, func(a *arguments) (none api.Stats, _ error) {
		store := lookUp(a, storeHandles, c_store, false)
		if a.err != nil {
			return none, a.err
		}
		return store.Stats()
	})
}

//export dbgoStoreOpenSandbox
func dbgoStoreOpenSandbox(c_store C.db_store_t, c_options *C.db_sandbox_options) C.db_call_t {
	return start((*builder).writeSandboxes, func(a *arguments) *call.Call[api.Sandboxes] {
		store := lookUp(a, storeHandles, c_store, false)
		options := a.readSandboxOptions(widen(a, c_options))
		a.beginStep("sandbox_open", store)
		if a.err != nil {
			return nil
		}
		return store.OpenSandbox(options)
	})
}

//export dbgoStoreCheckpoints
func dbgoStoreCheckpoints(c_store C.db_store_t, c_result **C.db_result) *C.db_error {
	return giveResult(c_result, (*builder).writeCheckpoints, func(a *arguments) (none api.Checkpoints, _ error) {
		store := lookUp(a, storeHandles, c_store, false)
		if a.err != nil {
			return none, a.err
		}
		return store.Checkpoints()
	})
}

//export dbgoStoreFind
func dbgoStoreFind(c_store C.db_store_t, c_sandbox C.db_sandbox_t, c_id_or_name *C.char, c_result **C.db_result) *C.db_error {
	return giveResult(c_result, (*builder).writeCheckpointInfo, func(a *arguments) (none api.CheckpointInfo, _ error) {
		store := lookUp(a, storeHandles, c_store, false)
		sandbox := lookUp(a, sandboxHandles, c_sandbox, true)
		idOrName := a.text("id_or_name", c_id_or_name)
		if a.err != nil {
			return none, a.err
		}
		return store.Find(sandbox, idOrName)
	})
}

//export dbgoStoreLoad
func dbgoStoreLoad(c_store C.db_store_t, c_host_path *C.char) C.db_call_t {
	return start((*builder).writeCheckpointInfo, func(a *arguments) *call.Call[api.CheckpointInfo] {
		store := lookUp(a, storeHandles, c_store, false)
		hostPath := a.text("host_path", c_host_path)
		a.beginStep("store_load", store)
		if a.err != nil {
			return nil
		}
		return store.Load(hostPath)
	})
}

//export dbgoStoreGC
func dbgoStoreGC(c_store C.db_store_t) C.db_call_t {
	return start((*builder).writeBytes, func(a *arguments) *call.Call[api.Bytes] {
		store := lookUp(a, storeHandles, c_store, false)
		a.beginStep("store_gc", store)
		if a.err != nil {
			return nil
		}
		return store.GC()
	})
}

//export dbgoStoreUsage
func dbgoStoreUsage(c_store C.db_store_t) C.db_call_t {
	return start((*builder).writeUsage, func(a *arguments) *call.Call[api.Usage] {
		store := lookUp(a, storeHandles, c_store, false)
		a.beginStep("store_usage", store)
		if a.err != nil {
			return nil
		}
		return store.Usage()
	})
}

//export dbgoStoreRemoveDamaged
func dbgoStoreRemoveDamaged(c_store C.db_store_t, c_id *C.char) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		store := lookUp(a, storeHandles, c_store, false)
		id := a.text("id", c_id)
		a.beginStep("store_remove_damaged", store)
		if a.err != nil {
			return nil
		}
		return store.RemoveDamaged(id)
	})
}

//export dbgoStoreImages
func dbgoStoreImages(c_store C.db_store_t) C.db_call_t {
	return start((*builder).writeImages, func(a *arguments) *call.Call[api.Images] {
		store := lookUp(a, storeHandles, c_store, false)
		a.beginStep("store_images", store)
		if a.err != nil {
			return nil
		}
		return store.Images()
	})
}

//export dbgoStorePullImage
func dbgoStorePullImage(c_store C.db_store_t, c_source *C.char) C.db_call_t {
	return start((*builder).writeImages, func(a *arguments) *call.Call[api.Images] {
		store := lookUp(a, storeHandles, c_store, false)
		source := a.text("source", c_source)
		a.beginStep("image_pull", store)
		if a.err != nil {
			return nil
		}
		return store.PullImage(source)
	})
}

//export dbgoStoreResolveImage
func dbgoStoreResolveImage(c_store C.db_store_t, c_id_or_source *C.char) C.db_call_t {
	return start((*builder).writeID, func(a *arguments) *call.Call[api.ID] {
		store := lookUp(a, storeHandles, c_store, false)
		idOrSource := a.text("id_or_source", c_id_or_source)
		a.beginStep("image_resolve", store)
		if a.err != nil {
			return nil
		}
		return store.ResolveImage(idOrSource)
	})
}

//export dbgoStoreBuildImage
func dbgoStoreBuildImage(c_store C.db_store_t, c_options *C.db_build_options) C.db_call_t {
	return start((*builder).writeImages, func(a *arguments) *call.Call[api.Images] {
		store := lookUp(a, storeHandles, c_store, false)
		options := a.readBuildOptions(widen(a, c_options))
		a.beginStep("image_build", store)
		if a.err != nil {
			return nil
		}
		return store.BuildImage(options)
	})
}

//export dbgoStoreClearBuildCache
func dbgoStoreClearBuildCache(c_store C.db_store_t) C.db_call_t {
	return start((*builder).writeBytes, func(a *arguments) *call.Call[api.Bytes] {
		store := lookUp(a, storeHandles, c_store, false)
		a.beginStep("build_cache_clear", store)
		if a.err != nil {
			return nil
		}
		return store.ClearBuildCache()
	})
}

//export dbgoStoreSaveImage
func dbgoStoreSaveImage(c_store C.db_store_t, c_id_or_source *C.char, c_host_path *C.char) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		store := lookUp(a, storeHandles, c_store, false)
		idOrSource := a.text("id_or_source", c_id_or_source)
		hostPath := a.text("host_path", c_host_path)
		a.beginStep("image_save", store)
		if a.err != nil {
			return nil
		}
		return store.SaveImage(idOrSource, hostPath)
	})
}

//export dbgoStoreRemoveImage
func dbgoStoreRemoveImage(c_store C.db_store_t, c_id_or_source *C.char) C.db_call_t {
	return start((*builder).writeImages, func(a *arguments) *call.Call[api.Images] {
		store := lookUp(a, storeHandles, c_store, false)
		idOrSource := a.text("id_or_source", c_id_or_source)
		a.beginStep("image_remove", store)
		if a.err != nil {
			return nil
		}
		return store.RemoveImage(idOrSource)
	})
}

//export dbgoStoreInstallKernel
func dbgoStoreInstallKernel(c_store C.db_store_t, c_host_path *C.char) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		store := lookUp(a, storeHandles, c_store, false)
		hostPath := a.text("host_path", c_host_path)
		a.beginStep("microvm_kernel", store)
		if a.err != nil {
			return nil
		}
		return store.InstallKernel(hostPath)
	})
}

//export dbgoStoreBuildBase
func dbgoStoreBuildBase(c_store C.db_store_t, c_options *C.db_base_options) C.db_call_t {
	return start((*builder).writeName, func(a *arguments) *call.Call[api.Name] {
		store := lookUp(a, storeHandles, c_store, false)
		options := a.readBaseOptions(widen(a, c_options))
		a.beginStep("microvm_base", store)
		if a.err != nil {
			return nil
		}
		return store.BuildBase(options)
	})
}

//export dbgoWorkloadRun
func dbgoWorkloadRun(c_sandbox C.db_sandbox_t, c_command *C.char, c_options *C.db_run_options) C.db_call_t {
	return start((*builder).writeResult, func(a *arguments) *call.Call[api.Result] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		command := a.text("command", c_command)
		options := a.readRunOptions(widen(a, c_options))
		a.beginStep("run", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.Run(command, options)
	})
}

//export dbgoWorkloadShell
func dbgoWorkloadShell(c_sandbox C.db_sandbox_t, c_command *C.char, c_options *C.db_run_options) C.db_call_t {
	return start((*builder).writeResult, func(a *arguments) *call.Call[api.Result] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		command := a.text("command", c_command)
		options := a.readRunOptions(widen(a, c_options))
		a.beginStep("shell", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.Shell(command, options)
	})
}

//export dbgoWorkloadRunCode
func dbgoWorkloadRunCode(c_sandbox C.db_sandbox_t, c_source *C.char, c_size C.size_t, c_options *C.db_run_options) C.db_call_t {
	return start((*builder).writeResult, func(a *arguments) *call.Call[api.Result] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		source := a.bytes("source", C.db_bytes{data: c_source, size: c_size})
		options := a.readRunOptions(widen(a, c_options))
		a.beginStep("run_code", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.RunCode(source, options)
	})
}

//export dbgoWorkloadRestartInterpreter
func dbgoWorkloadRestartInterpreter(c_sandbox C.db_sandbox_t) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		a.beginStep("restart_interpreter", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.RestartInterpreter()
	})
}

//export dbgoWorkloadSetVariable
func dbgoWorkloadSetVariable(c_sandbox C.db_sandbox_t, c_name *C.char, c_value *C.char, c_size C.size_t, c_options *C.db_run_options) C.db_call_t {
	return start((*builder).writeResult, func(a *arguments) *call.Call[api.Result] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		name := a.text("name", c_name)
		value := a.bytes("value", C.db_bytes{data: c_value, size: c_size})
		options := a.readRunOptions(widen(a, c_options))
		a.beginStep("variable_set", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.SetVariable(name, value, options)
	})
}

//export dbgoWorkloadGetVariable
func dbgoWorkloadGetVariable(c_sandbox C.db_sandbox_t, c_name *C.char, c_options *C.db_run_options) C.db_call_t {
	return start((*builder).writeResult, func(a *arguments) *call.Call[api.Result] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		name := a.text("name", c_name)
		options := a.readRunOptions(widen(a, c_options))
		a.beginStep("variable_get", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.GetVariable(name, options)
	})
}

//export dbgoWorkloadProcesses
func dbgoWorkloadProcesses(c_sandbox C.db_sandbox_t) C.db_call_t {
	return start((*builder).writeProcesses, func(a *arguments) *call.Call[api.Processes] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		a.beginStep("processes", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.Processes()
	})
}

//export dbgoWorkloadReadFile
func dbgoWorkloadReadFile(c_sandbox C.db_sandbox_t, c_path *C.char) C.db_call_t {
	return start((*builder).writeData, func(a *arguments) *call.Call[api.Data] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		path := a.text("path", c_path)
		a.beginStep("file_read", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.ReadFile(path)
	})
}

//export dbgoWorkloadWriteFile
func dbgoWorkloadWriteFile(c_sandbox C.db_sandbox_t, c_path *C.char, c_data *C.char, c_size C.size_t) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		path := a.text("path", c_path)
		data := a.bytes("data", C.db_bytes{data: c_data, size: c_size})
		a.beginStep("file_write", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.WriteFile(path, data)
	})
}

//export dbgoWorkloadWriteFileAs
func dbgoWorkloadWriteFileAs(c_sandbox C.db_sandbox_t, c_path *C.char, c_data *C.char, c_size C.size_t, c_user *C.char) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		path := a.text("path", c_path)
		data := a.bytes("data", C.db_bytes{data: c_data, size: c_size})
		user := C.GoString(c_user)
		a.beginStep("file_write_as", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.WriteFileAs(path, data, user)
	})
}

//export dbgoWorkloadListFiles
func dbgoWorkloadListFiles(c_sandbox C.db_sandbox_t, c_path *C.char) C.db_call_t {
	return start((*builder).writeNames, func(a *arguments) *call.Call[api.Names] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		path := a.text("path", c_path)
		a.beginStep("file_list", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.ListFiles(path)
	})
}

//export dbgoWorkloadFileExists
func dbgoWorkloadFileExists(c_sandbox C.db_sandbox_t, c_path *C.char) C.db_call_t {
	return start((*builder).writeExists, func(a *arguments) *call.Call[api.Exists] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		path := a.text("path", c_path)
		a.beginStep("file_exists", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.FileExists(path)
	})
}

//export dbgoWorkloadStatFile
func dbgoWorkloadStatFile(c_sandbox C.db_sandbox_t, c_path *C.char, c_follow C.int) C.db_call_t {
	return start((*builder).writeStatus, func(a *arguments) *call.Call[api.Status] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		path := a.text("path", c_path)
		follow := c_follow != 0
		a.beginStep("file_stat", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.StatFile(path, follow)
	})
}

//export dbgoWorkloadMakeDirectory
func dbgoWorkloadMakeDirectory(c_sandbox C.db_sandbox_t, c_path *C.char, c_mode C.uint, c_flags C.uint, c_user *C.char) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		path := a.text("path", c_path)
		mode := uint32(c_mode)
		flags := api.MkdirFlags(c_flags)
		user := C.GoString(c_user)
		a.beginStep("file_mkdir", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.MakeDirectory(path, mode, flags, user)
	})
}

//export dbgoWorkloadRenameFile
func dbgoWorkloadRenameFile(c_sandbox C.db_sandbox_t, c_old_path *C.char, c_new_path *C.char) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		oldPath := a.text("old_path", c_old_path)
		newPath := a.text("new_path", c_new_path)
		a.beginStep("file_rename", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.RenameFile(oldPath, newPath)
	})
}

//export dbgoWorkloadRemoveFile
func dbgoWorkloadRemoveFile(c_sandbox C.db_sandbox_t, c_path *C.char) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		path := a.text("path", c_path)
		a.beginStep("file_remove", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.RemoveFile(path)
	})
}

//export dbgoSandboxStart
func dbgoSandboxStart(c_sandbox C.db_sandbox_t, c_command *C.char, c_options *C.db_run_options) C.db_call_t {
	return start((*builder).writeStarted, func(a *arguments) *call.Call[api.Started] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		command := a.text("command", c_command)
		options := a.readRunOptions(widen(a, c_options))
		a.beginStep("start", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.Start(command, options)
	})
}

//export dbgoSandboxUpload
func dbgoSandboxUpload(c_sandbox C.db_sandbox_t, c_host_path *C.char, c_path *C.char) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		hostPath := a.text("host_path", c_host_path)
		path := a.text("path", c_path)
		a.beginStep("file_upload", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.Upload(hostPath, path)
	})
}

//export dbgoSandboxUploadAs
func dbgoSandboxUploadAs(c_sandbox C.db_sandbox_t, c_host_path *C.char, c_path *C.char, c_user *C.char) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		hostPath := a.text("host_path", c_host_path)
		path := a.text("path", c_path)
		user := C.GoString(c_user)
		a.beginStep("file_upload_as", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.UploadAs(hostPath, path, user)
	})
}

//export dbgoSandboxDownload
func dbgoSandboxDownload(c_sandbox C.db_sandbox_t, c_path *C.char, c_host_path *C.char) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		path := a.text("path", c_path)
		hostPath := a.text("host_path", c_host_path)
		a.beginStep("file_download", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.Download(path, hostPath)
	})
}

//export dbgoSandboxCheckpoint
func dbgoSandboxCheckpoint(c_sandbox C.db_sandbox_t, c_name *C.char) C.db_call_t {
	return start(func(b *builder, value api.NewCheckpoint) { b.writeCheckpointInfo(api.CheckpointInfo(value)) }, func(a *arguments) *call.Call[api.NewCheckpoint] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		name := C.GoString(c_name)
		a.beginStep("checkpoint", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.Checkpoint(name)
	})
}

//export dbgoSandboxRollback
func dbgoSandboxRollback(c_sandbox C.db_sandbox_t, c_checkpoint C.db_checkpoint_t) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		checkpoint := lookUp(a, checkpointHandles, c_checkpoint, false)
		a.beginStep("rollback", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.Rollback(checkpoint)
	})
}

//export dbgoSandboxRollbackFiles
func dbgoSandboxRollbackFiles(c_sandbox C.db_sandbox_t, c_checkpoint C.db_checkpoint_t) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		checkpoint := lookUp(a, checkpointHandles, c_checkpoint, false)
		a.beginStep("rollback_files", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.RollbackFiles(checkpoint)
	})
}

//export dbgoSandboxFork
func dbgoSandboxFork(c_sandbox C.db_sandbox_t, c_count C.int, c_flags C.uint) C.db_call_t {
	return start((*builder).writeSandboxes, func(a *arguments) *call.Call[api.Sandboxes] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		count := int(c_count)
		flags := api.ForkFlags(c_flags)
		a.beginStep("fork", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.Fork(count, flags)
	})
}

//export dbgoSandboxDiff
func dbgoSandboxDiff(c_sandbox C.db_sandbox_t, c_since C.db_checkpoint_t) C.db_call_t {
	return start((*builder).writeDiff, func(a *arguments) *call.Call[api.Diff] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		since := lookUp(a, checkpointHandles, c_since, true)
		a.beginStep("diff", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.Diff(since)
	})
}

//export dbgoSandboxRawDiff
func dbgoSandboxRawDiff(c_sandbox C.db_sandbox_t, c_since C.db_checkpoint_t, c_options *C.db_raw_diff_options) C.db_call_t {
	return start((*builder).writeDiff, func(a *arguments) *call.Call[api.Diff] {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		since := lookUp(a, checkpointHandles, c_since, true)
		options := a.readRawDiffOptions(widen(a, c_options))
		a.beginStep("raw_diff", sandbox)
		if a.err != nil {
			return nil
		}
		return sandbox.RawDiff(since, options)
	})
}

//export dbgoSandboxLimit
func dbgoSandboxLimit(c_sandbox C.db_sandbox_t, c_which C.int, c_value *C.int64_t) *C.db_error {
	return giveNumber(c_value, func(a *arguments) (none int64, _ error) {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		which := api.Limit(c_which)
		if a.err != nil {
			return none, a.err
		}
		return sandbox.Limit(which)
	})
}

//export dbgoSandboxExpose
func dbgoSandboxExpose(c_sandbox C.db_sandbox_t, c_port C.int, c_host_port *C.int) *C.db_error {
	return giveNumber(c_host_port, func(a *arguments) (none int, _ error) {
		sandbox := lookUp(a, sandboxHandles, c_sandbox, false)
		port := int(c_port)
		if a.err != nil {
			return none, a.err
		}
		return sandbox.Expose(port)
	})
}

//export dbgoCheckpointDescribe
func dbgoCheckpointDescribe(c_checkpoint C.db_checkpoint_t, c_result **C.db_result) *C.db_error {
	return giveResult(c_result, (*builder).writeCheckpointInfo, func(a *arguments) (none api.CheckpointInfo, _ error) {
		checkpoint := lookUp(a, checkpointHandles, c_checkpoint, false)
		if a.err != nil {
			return none, a.err
		}
		return checkpoint.Describe()
	})
}

//export dbgoCheckpointFork
func dbgoCheckpointFork(c_checkpoint C.db_checkpoint_t, c_count C.int, c_flags C.uint) C.db_call_t {
	return start((*builder).writeSandboxes, func(a *arguments) *call.Call[api.Sandboxes] {
		checkpoint := lookUp(a, checkpointHandles, c_checkpoint, false)
		count := int(c_count)
		flags := api.ForkFlags(c_flags)
		a.beginStep("checkpoint_fork", checkpoint)
		if a.err != nil {
			return nil
		}
		return checkpoint.Fork(count, flags)
	})
}

//export dbgoCheckpointDiff
func dbgoCheckpointDiff(c_checkpoint C.db_checkpoint_t, c_since C.db_checkpoint_t) C.db_call_t {
	return start((*builder).writeDiff, func(a *arguments) *call.Call[api.Diff] {
		checkpoint := lookUp(a, checkpointHandles, c_checkpoint, false)
		since := lookUp(a, checkpointHandles, c_since, true)
		a.beginStep("checkpoint_diff", checkpoint)
		if a.err != nil {
			return nil
		}
		return checkpoint.Diff(since)
	})
}

//export dbgoCheckpointPersist
func dbgoCheckpointPersist(c_checkpoint C.db_checkpoint_t) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		checkpoint := lookUp(a, checkpointHandles, c_checkpoint, false)
		a.beginStep("checkpoint_persist", checkpoint)
		if a.err != nil {
			return nil
		}
		return checkpoint.Persist()
	})
}

//export dbgoCheckpointMemory
func dbgoCheckpointMemory(c_checkpoint C.db_checkpoint_t) C.db_call_t {
	return start((*builder).writeBytes, func(a *arguments) *call.Call[api.Bytes] {
		checkpoint := lookUp(a, checkpointHandles, c_checkpoint, false)
		a.beginStep("checkpoint_memory", checkpoint)
		if a.err != nil {
			return nil
		}
		return checkpoint.Memory()
	})
}

//export dbgoCheckpointEvict
func dbgoCheckpointEvict(c_checkpoint C.db_checkpoint_t) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		checkpoint := lookUp(a, checkpointHandles, c_checkpoint, false)
		a.beginStep("checkpoint_evict", checkpoint)
		if a.err != nil {
			return nil
		}
		return checkpoint.Evict()
	})
}

//export dbgoCheckpointSave
func dbgoCheckpointSave(c_checkpoint C.db_checkpoint_t, c_host_path *C.char) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		checkpoint := lookUp(a, checkpointHandles, c_checkpoint, false)
		hostPath := a.text("host_path", c_host_path)
		a.beginStep("checkpoint_save", checkpoint)
		if a.err != nil {
			return nil
		}
		return checkpoint.Save(hostPath)
	})
}

//export dbgoProcessWait
func dbgoProcessWait(c_process C.db_process_t, c_timeout_ms C.int64_t) C.db_call_t {
	return start((*builder).writeResult, func(a *arguments) *call.Call[api.Result] {
		process := lookUp(a, processHandles, c_process, false)
		timeout := duration(c_timeout_ms)
		a.beginStep("process_wait", process)
		if a.err != nil {
			return nil
		}
		return process.Wait(timeout)
	})
}

//export dbgoProcessRead
func dbgoProcessRead(c_process C.db_process_t, c_timeout_ms C.int64_t) C.db_call_t {
	return start((*builder).writeResult, func(a *arguments) *call.Call[api.Result] {
		process := lookUp(a, processHandles, c_process, false)
		timeout := duration(c_timeout_ms)
		a.beginStep("process_read", process)
		if a.err != nil {
			return nil
		}
		return process.Read(timeout)
	})
}

//export dbgoProcessSend
func dbgoProcessSend(c_process C.db_process_t, c_data *C.char, c_size C.size_t, c_close_input C.int) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		process := lookUp(a, processHandles, c_process, false)
		data := a.bytes("data", C.db_bytes{data: c_data, size: c_size})
		closeInput := c_close_input != 0
		a.beginStep("process_send", process)
		if a.err != nil {
			return nil
		}
		return process.Send(data, closeInput)
	})
}

//export dbgoProcessResize
func dbgoProcessResize(c_process C.db_process_t, c_rows C.int, c_columns C.int) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		process := lookUp(a, processHandles, c_process, false)
		rows := int(c_rows)
		columns := int(c_columns)
		a.beginStep("process_resize", process)
		if a.err != nil {
			return nil
		}
		return process.Resize(rows, columns)
	})
}

//export dbgoProcessKill
func dbgoProcessKill(c_process C.db_process_t, c_signal C.int) C.db_call_t {
	return start((*builder).writeNothing, func(a *arguments) *call.Call[api.Nothing] {
		process := lookUp(a, processHandles, c_process, false)
		signal := int(c_signal)
		a.beginStep("process_kill", process)
		if a.err != nil {
			return nil
		}
		return process.Kill(signal)
	})
}

func (a *arguments) readStoreOptions(given C.db_store_options) (value api.StoreOptions) {
	value.Path = C.GoString(given.path)
	value.Helper = C.GoString(given.helper)
	value.Memory = int64(given.memory)
	value.NoSpares = given.no_spares != 0
	return value
}

func (b *builder) writeOpenedStore(value api.OpenedStore) {
	if value.Store != nil {
		b.store = C.db_store_t(storeHandles.Put(value.Store))
	}
	b.name = keep(b, value.Path)
}

func (b *builder) writeName(value api.Name) {
	b.name = keep(b, value.Name)
}

func (b *builder) writeCheck(value api.Check) (written C.db_check) {
	written.name = keep(b, value.Name)
	if value.Error != "" {
		written.error = keep(b, value.Error)
	}
	return written
}

func (b *builder) writeChecks(value api.Checks) {
	b.checks, b.check_count = array(b, value.Checks, func(element api.Check) C.db_check { return b.writeCheck(element) })
}

func (b *builder) writeProgram(value api.Program) (written C.db_program) {
	written.pid = C.int(value.PID)
	written.uid = C.uint(value.UID)
	written.command = keep(b, value.Command)
	return written
}

func (b *builder) writeLiveSandbox(value api.LiveSandbox) (written C.db_live_sandbox) {
	written.id = keep(b, value.ID)
	written.owner = b.writeProgram(value.Owner)
	written.created_ns = C.int64_t(value.Created.UnixNano())
	written.in_microvm = flag(value.InMicrovm)
	written.measured = flag(value.Measured)
	written.memory = C.int64_t(value.Memory)
	written.disk = C.int64_t(value.Disk)
	written.processes = C.int64_t(value.Processes)
	return written
}

func (b *builder) writeSurvey(value api.Survey) {
	b.live_sandboxes, b.live_sandbox_count = array(b, value.Live, func(element api.LiveSandbox) C.db_live_sandbox { return b.writeLiveSandbox(element) })
	b.silent_programs, b.silent_program_count = array(b, value.Silent, func(element api.Program) C.db_program { return b.writeProgram(element) })
}

func (a *arguments) readChange(given C.db_change) (value api.Change) {
	value.Path = string(a.bytes("path", given.path))
	value.Old.Mode = uint32(given.old_mode)
	value.Old.Data = a.bytes("old_data", given.old_data)
	value.New.Mode = uint32(given.new_mode)
	value.New.Data = a.bytes("new_data", given.new_data)
	return value
}

func (b *builder) writeChange(value api.Change) (written C.db_change) {
	written.path = keep(b, value.Path)
	written.old_mode = C.uint(value.Old.Mode)
	written.old_data = keep(b, value.Old.Data)
	written.new_mode = C.uint(value.New.Mode)
	written.new_data = keep(b, value.New.Data)
	return written
}

func (a *arguments) readForm(given C.db_form) (value api.Form) {
	value.Path = string(a.bytes("path", given.path))
	value.OldFlags = api.FormFlags(given.old_flags)
	value.NewFlags = api.FormFlags(given.new_flags)
	return value
}

func (b *builder) writeForm(value api.Form) (written C.db_form) {
	written.path = keep(b, value.Path)
	written.old_flags = C.uint(value.OldFlags)
	written.new_flags = C.uint(value.NewFlags)
	return written
}

func (b *builder) writeData(value api.Data) {
	b.data = keep(b, value.Data)
}

func (b *builder) writeRename(value api.Rename) (written C.db_rename) {
	written.old_path = keep(b, value.OldPath)
	written.new_path = keep(b, value.NewPath)
	return written
}

func (b *builder) writeRenames(value api.Renames) {
	b.renames, b.rename_count = array(b, value.Renames, func(element api.Rename) C.db_rename { return b.writeRename(element) })
}

func (b *builder) writeNothing(value api.Nothing) {
}

func (b *builder) writeLogRecord(value api.LogRecord) (written C.db_log_record) {
	written.time_ns = C.int64_t(value.Time.UnixNano())
	written.level = C.int(value.Level)
	written.program = keep(b, value.Program)
	if value.SandboxID != "" {
		written.sandbox_id = keep(b, value.SandboxID)
	}
	written.message = keep(b, value.Message)
	written.took_ns = C.int64_t(value.TookNS)
	return written
}

func (b *builder) writeLog(value api.Log) {
	b.records, b.record_count = array(b, value.Records, func(element api.LogRecord) C.db_log_record { return b.writeLogRecord(element) })
}

func (b *builder) writeStats(value api.Stats) (written C.db_stats) {
	written.sandboxes = C.int64_t(value.Sandboxes)
	written.checkpoints = C.int64_t(value.Checkpoints)
	written.memory_budget = C.int64_t(value.MemoryBudget)
	written.warm = C.int64_t(value.Warm)
	written.warm_bytes = C.int64_t(value.WarmBytes)
	written.evictions = C.int64_t(value.Evictions)
	written.cold_restores = C.int64_t(value.ColdRestores)
	written.lightweight = C.int64_t(value.Lightweight)
	written.spares = C.int64_t(value.Spares)
	written.spare_bytes = C.int64_t(value.SpareBytes)
	written.spare_hits = C.int64_t(value.SpareHits)
	written.spare_misses = C.int64_t(value.SpareMisses)
	written.cold_bytes = C.int64_t(value.ColdBytes)
	return written
}

func (a *arguments) readRoute(given C.db_route) (value api.Route) {
	value.Origin = C.GoString(given.origin)
	value.Headers = a.texts("headers", given.headers, given.header_count)
	return value
}

func (a *arguments) readPython(given C.db_python) (value api.Python) {
	value.Executable = C.GoString(given.executable)
	value.Prefixes = a.texts("prefixes", given.prefixes, given.prefix_count)
	value.SitePackages = a.texts("site_packages", given.site_packages, given.site_package_count)
	value.UserBase = C.GoString(given.user_base)
	value.UserPackages = C.GoString(given.user_packages)
	value.InstallPrefix = C.GoString(given.install_prefix)
	value.ImportPath = a.texts("import_path", given.import_path, given.import_path_count)
	return value
}

func (a *arguments) readMount(given C.db_mount) (value api.Mount) {
	value.Path = C.GoString(given.path)
	value.HostPath = C.GoString(given.host_path)
	return value
}

func (a *arguments) readSandboxOptions(given C.db_sandbox_options) (value api.SandboxOptions) {
	value.Workspace = C.GoString(given.workspace)
	value.Env = a.texts("env", given.env, given.env_count)
	value.Python = C.GoString(given.python)
	value.HostPaths = a.texts("host_paths", given.host_paths, given.host_path_count)
	value.Engine = C.GoString(given.engine)
	value.Network = a.texts("network", given.network, given.network_count)
	value.Routes = readList(a, "routes", given.routes, given.route_count, a.readRoute)
	value.InstallPrefix = C.GoString(given.install_prefix)
	value.Image = C.GoString(given.image)
	value.User = C.GoString(given.user)
	value.Memory = int64(given.memory)
	value.PIDs = int64(given.pids)
	value.Disk = int64(given.disk)
	value.MicrovmBase = C.GoString(given.microvm_base)
	value.HostPython = readOptional(a, given.host_python, a.readPython)
	value.Workdir = C.GoString(given.workdir)
	value.Mounts = readList(a, "mounts", given.mounts, given.mount_count, a.readMount)
	value.CPUs = int64(given.cpus)
	return value
}

func (b *builder) writeSandboxes(value api.Sandboxes) {
	b.sandboxes, b.sandbox_count = array(b, value.Sandboxes, func(element api.Sandbox) C.db_sandbox_t { return C.db_sandbox_t(sandboxHandles.Put(element)) })
	b.sandbox_ids, b.sandbox_id_count = array(b, value.IDs, func(element string) C.db_bytes { return keep(b, element) })
}

func (b *builder) writeCheckpoints(value api.Checkpoints) {
	b.checkpoints, b.checkpoint_count = array(b, value.Checkpoints, func(element api.Checkpoint) C.db_checkpoint_t {
		return C.db_checkpoint_t(checkpointHandles.Put(element))
	})
}

func (b *builder) writeCheckpointInfo(value api.CheckpointInfo) {
	if value.Checkpoint != nil {
		b.checkpoint = C.db_checkpoint_t(checkpointHandles.Put(value.Checkpoint))
	}
	if value.Parent != nil {
		b.parent = C.db_checkpoint_t(checkpointHandles.Put(value.Parent))
	}
	b.id = keep(b, value.ID)
	if value.Name != "" {
		b.name = keep(b, value.Name)
	}
	b.created_ns = C.int64_t(value.Created.UnixNano())
	b.persisted = flag(value.Persisted)
	b.warm = flag(value.Warm)
	b.fresh = flag(value.Fresh)
}

func (b *builder) writeBytes(value api.Bytes) {
	b.bytes = C.int64_t(value.Bytes)
}

func (b *builder) writeSize(value api.Size) (written C.db_size) {
	written.id = keep(b, value.ID)
	written.bytes = C.int64_t(value.Bytes)
	written.own_bytes = C.int64_t(value.OwnBytes)
	return written
}

func (b *builder) writeDamage(value api.Damage) (written C.db_damage) {
	written.id = keep(b, value.ID)
	written.reason = keep(b, value.Reason)
	return written
}

func (b *builder) writeUsage(value api.Usage) {
	b.bytes = C.int64_t(value.Bytes)
	b.sizes, b.size_count = array(b, value.Sizes, func(element api.Size) C.db_size { return b.writeSize(element) })
	b.damaged, b.damaged_count = array(b, value.Damaged, func(element api.Damage) C.db_damage { return b.writeDamage(element) })
}

func (b *builder) writeImage(value api.Image) (written C.db_image) {
	written.id = keep(b, value.ID)
	written.source = keep(b, value.Source)
	written.names, written.name_count = array(b, value.Names, func(element string) C.db_bytes { return keep(b, element) })
	written.bytes = C.int64_t(value.Bytes)
	written.created_ns = C.int64_t(value.Created.UnixNano())
	written.env, written.env_count = array(b, value.Env, func(element string) C.db_bytes { return keep(b, element) })
	if value.WorkingDir != "" {
		written.working_dir = keep(b, value.WorkingDir)
	}
	if value.User != "" {
		written.user = keep(b, value.User)
	}
	return written
}

func (b *builder) writeImageConfig(value api.ImageConfig) (written C.db_image_config) {
	written.entrypoint, written.entrypoint_count = array(b, value.Entrypoint, func(element string) C.db_bytes { return keep(b, element) })
	written.cmd, written.cmd_count = array(b, value.Cmd, func(element string) C.db_bytes { return keep(b, element) })
	written.ports, written.port_count = array(b, value.Ports, func(element string) C.db_bytes { return keep(b, element) })
	return written
}

func (b *builder) writeHealthcheck(value api.Healthcheck) (written C.db_healthcheck) {
	written.test, written.test_count = array(b, value.Test, func(element string) C.db_bytes { return keep(b, element) })
	written.interval_ms = C.int64_t(value.Interval.Milliseconds())
	written.timeout_ms = C.int64_t(value.Timeout.Milliseconds())
	written.start_period_ms = C.int64_t(value.StartPeriod.Milliseconds())
	written.retries = C.int(value.Retries)
	return written
}

func (b *builder) writeImages(value api.Images) {
	b.images, b.image_count = array(b, value.Images, func(element api.Image) C.db_image { return b.writeImage(element) })
	b.image_configs, b.image_config_count = array(b, value.ImageConfigs, func(element api.ImageConfig) C.db_image_config { return b.writeImageConfig(element) })
	b.healthchecks, b.healthcheck_count = array(b, value.Healthchecks, func(element api.Healthcheck) C.db_healthcheck { return b.writeHealthcheck(element) })
}

func (b *builder) writeID(value api.ID) {
	b.id = keep(b, value.ID)
}

func (a *arguments) readBuildOptions(given C.db_build_options) (value api.BuildOptions) {
	value.Context = C.GoString(given.context)
	value.Dockerfile = C.GoString(given.dockerfile)
	value.Network = a.texts("network", given.network, given.network_count)
	value.Routes = readList(a, "routes", given.routes, given.route_count, a.readRoute)
	value.Args = a.texts("args", given.args, given.arg_count)
	value.Target = C.GoString(given.target)
	value.Tag = C.GoString(given.tag)
	value.NoCache = given.no_cache != 0
	value.Stream = given.stream != 0
	return value
}

func (a *arguments) readBaseOptions(given C.db_base_options) (value api.BaseOptions) {
	value.Image = C.GoString(given.image)
	value.HostPython = readOptional(a, given.host_python, a.readPython)
	value.ToRun = given.to_run != 0
	value.Renew = given.renew != 0
	return value
}

func (a *arguments) readRunOptions(given C.db_run_options) (value api.RunOptions) {
	value.Timeout = a.timeout("timeout_ms", given.timeout_ms)
	value.MaxOutput = uint(min(given.max_output, maxBuffer))
	value.Stream = given.stream != 0
	value.MergeOutput = given.merge_output != 0
	value.Dir = C.GoString(given.cwd)
	value.Env = a.texts("env", given.env, given.env_count)
	value.Input = a.bytes("input", given.input)
	value.Args = a.texts("args", given.args, given.arg_count)
	value.User = C.GoString(given.user)
	value.PTY = given.pty != 0
	return value
}

func (b *builder) writeDisplay(value api.Display) (written C.db_display) {
	written.object = C.int(value.Object)
	written.is_value = flag(value.IsValue)
	written.mime = keep(b, value.MIME)
	written.data = keep(b, value.Data)
	return written
}

func (b *builder) writeResult(value api.Result) {
	b.out = keep(b, value.Stdout)
	b.err = keep(b, value.Stderr)
	b.exit_code = C.int(value.ExitCode)
	b.timed_out = flag(value.TimedOut)
	b.truncated = flag(value.Truncated)
	b.running = flag(value.Running)
	b.exceeded = C.int(value.Exceeded)
	if value.Text != nil {
		b.text = keep(b, value.Text)
	}
	if value.Error != nil {
		b.error_name = keep(b, value.Error.Name)
		b.error_value = keep(b, value.Error.Value)
		b.error_traceback = keep(b, value.Error.Traceback)
	}
	b.displays, b.display_count = array(b, value.Displays, func(element api.Display) C.db_display { return b.writeDisplay(element) })
}

func (b *builder) writeProcessInfo(value api.ProcessInfo) (written C.db_process_info) {
	written.pid = C.int(value.PID)
	written.ppid = C.int(value.Parent)
	written.command = keep(b, value.Command)
	return written
}

func (b *builder) writeProcesses(value api.Processes) {
	b.processes, b.process_count = array(b, value.Processes, func(element api.ProcessInfo) C.db_process_info { return b.writeProcessInfo(element) })
}

func (b *builder) writeNames(value api.Names) {
	b.names, b.name_count = array(b, value.Names, func(element string) C.db_bytes { return keep(b, element) })
}

func (b *builder) writeExists(value api.Exists) {
	b.exists = flag(value.Exists)
}

func (b *builder) writeTimespec(value api.Timespec) (written C.db_timespec) {
	written.sec = C.int64_t(value.Sec)
	written.nsec = C.int64_t(value.Nsec)
	return written
}

func (b *builder) writeFileStatus(value api.FileStatus) (written C.db_file_status) {
	written.mode = C.uint(value.Mode)
	written.uid = C.uint(value.UID)
	written.gid = C.uint(value.GID)
	written.inode = C.uint64_t(value.Inode)
	written.device = C.uint64_t(value.Device)
	written.links = C.uint64_t(value.Links)
	written.special_device = C.uint64_t(value.SpecialDevice)
	written.size = C.int64_t(value.Size)
	written.block_size = C.int64_t(value.BlockSize)
	written.blocks = C.int64_t(value.Blocks)
	written.accessed = b.writeTimespec(value.Accessed)
	written.modified = b.writeTimespec(value.Modified)
	written.changed = b.writeTimespec(value.Changed)
	return written
}

func (b *builder) writeStatus(value api.Status) {
	b.status = b.writeFileStatus(value.Status)
}

func (b *builder) writeStarted(value api.Started) {
	if value.Process != nil {
		b.process = C.db_process_t(processHandles.Put(value.Process))
	}
	b.pid = C.int(value.PID)
	b.running = flag(value.Running)
}

func (b *builder) writeDiff(value api.Diff) {
	b.changes, b.change_count = array(b, value.Changes, func(element api.Change) C.db_change { return b.writeChange(element) })
	b.forms, b.form_count = array(b, value.Forms, func(element api.Form) C.db_form { return b.writeForm(element) })
	b.names, b.name_count = array(b, value.LeftOut, func(element string) C.db_bytes { return keep(b, element) })
}

func (a *arguments) readRawDiffOptions(given C.db_raw_diff_options) (value api.RawDiffOptions) {
	value.Paths = a.texts("paths", given.paths, given.path_count)
	return value
}
