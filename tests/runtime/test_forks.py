from tests.runtime.hook.test_replaced import printed

FORK_DURING_A_DECISION = """
import os, threading, time
from gemmpick.runtime import router

gemmpick.enable()
held, is_deciding, request_of = threading.Lock(), threading.Event(), router.request_of

def slowly(*arguments):
    with held:  # as an import or a compiler does
        is_deciding.set()
        time.sleep(0.5)
    gemmpick.coverage()  # which takes the hook's lock
    return request_of(*arguments)

router.request_of = slowly
x = torch.ones(2, 2, dtype=torch.float64, device=DEVICE)
threading.Thread(target=torch.mm, args=(x, x)).start()
is_deciding.wait()
if not (child := os.fork()):
    os._exit(held.locked())
print(os.waitpid(child, 0)[1])
"""


def test_a_fork_waits_for_the_decision_that_another_thread_is_making():
    assert printed(FORK_DURING_A_DECISION) == ["0"]
