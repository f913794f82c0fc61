"""Real threads and blocking calls, bound before a function can replace them with gevent's `patch_all`."""

from _thread import allocate_lock, start_new_thread
from queue import Empty, SimpleQueue
from select import select
from socket import socket
from time import sleep

__all__ = ["Empty", "SimpleQueue", "allocate_lock", "select", "sleep", "socket", "start_new_thread"]
