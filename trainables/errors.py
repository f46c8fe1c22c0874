import errno

#: Errors that are the file system's fault, and pass when it is mended.
DISK_TROUBLE = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.EROFS, errno.ENOTCONN, errno.ESHUTDOWN}


class DataError(Exception):
    """The data set is missing or unusable. The message gives the cause and the remedy."""


class StorageError(Exception):
    """A checkpoint could not be written or read. It says nothing about the trial itself."""


class DeviceError(Exception):
    """The GPU that a slot was given cannot run a kernel. It says nothing about the trial itself."""


class TaskError(Exception):
    """A task's code would give a wrong number, or one whose meaning is unclear. The message gives the remedy."""
