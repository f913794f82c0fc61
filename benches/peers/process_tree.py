"""Finds a process's descendants, and adds up their memory and their CPU time."""

import os
import time
from collections import defaultdict
from pathlib import Path


def read(pid: int, name: str) -> str:
    """A file of /proc/PID, or nothing if the process has ended."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def members(root: int) -> list[int]:
    """`root` and all its descendants."""
    # Not every kernel has /proc/PID/task/TID/children, so this reads every process's parent.
    children = defaultdict(list)
    for folder in Path("/proc").glob("[0-9]*"):
        pid = int(folder.name)
        if stat := read(pid, "stat"):
            # The program's name, in brackets, may hold spaces. The state and the parent follow it.
            parent = int(stat.rpartition(")")[2].split()[1])
            children[parent].append(pid)
    found = []
    unvisited = [root]
    while unvisited:
        pid = unvisited.pop()
        found.append(pid)
        unvisited.extend(children[pid])
    return found


def cpu_seconds(root: int) -> float:
    """The tree's CPU time, with that of its members that have ended."""
    ticks = 0
    for pid in members(root):
        # These are utime, stime, cutime and cstime.
        ticks += sum(map(int, read(pid, "stat").rpartition(")")[2].split()[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")


def pss_megabytes(root: int, spread_seconds: float = 0) -> float:
    """The tree's proportional set size, which counts a shared page once.

    The kernel walks each process's page tables for this, so `spread_seconds` of pauses can go between the processes.
    """
    pids = members(root)
    kilobytes = 0
    for pid in pids:
        lines = read(pid, "smaps_rollup").splitlines()
        kilobytes += sum(int(line.split()[1]) for line in lines if line.startswith("Pss:"))
        time.sleep(spread_seconds / len(pids))
    return kilobytes / 1024
