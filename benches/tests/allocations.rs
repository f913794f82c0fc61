//! Guards the warm path by counting allocations, which unlike times are the same on every machine.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
};

use router_core::{
    Change, EndpointSpec, FunctionName, FunctionSpec, RouteSpec, Router, service::RouterService,
};

thread_local! {
    /// This thread's allocations, and the bytes that it has allocated and not freed.
    static COUNTS: Cell<(usize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

// SAFETY: every call goes to the system allocator unchanged.
#[allow(unsafe_code, reason = "an allocator can't be written without it")]
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        COUNTS.set((COUNTS.get().0 + 1, COUNTS.get().1 + layout.size() as isize));
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        COUNTS.set((COUNTS.get().0, COUNTS.get().1 - layout.size() as isize));
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn router(routes: usize, address: SocketAddr) -> Router {
    let (router, name) = (Router::new(), FunctionName::new("default", "hello"));
    router.apply([
        Change::PutFunction(FunctionSpec::new(name.clone())),
        Change::PutEndpoint(EndpointSpec::new("e", name.clone(), address)),
        Change::PutRoute(RouteSpec::new("default/template", "/users/{id}", name.clone())),
    ]);
    router.apply(
        (0..routes).map(|n| {
            Change::PutRoute(RouteSpec::new(format!("default/r{n}"), format!("/r/{n}"), name.clone()))
        }),
    );
    router
}

#[test]
fn matching_and_leasing_allocate_nothing() {
    let router = router(1000, ([127, 0, 0, 1], 9).into());
    let lease = |path| drop(router.route("GET", "Example.com:80", path).unwrap().try_acquire().unwrap());
    lease("/r/0");
    let before = COUNTS.get().0;
    ["/r/1", "/r/999", "/users/7"].into_iter().for_each(lease);
    assert_eq!(COUNTS.get().0 - before, 0);
}

#[test]
fn a_route_takes_under_700_bytes() {
    let before = COUNTS.get().1;
    let _router = router(10_000, ([127, 0, 0, 1], 9).into());
    let each = (COUNTS.get().1 - before) / 10_000;
    assert!(each < 700, "{each}");
}

#[tokio::test]
async fn a_forwarded_request_allocates_only_for_its_id() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let service = RouterService::new(router(1, listener.local_addr().unwrap()));
    std::thread::spawn(move || {
        let stream = listener.accept().unwrap().0;
        for _ in BufReader::new(&stream).lines().map_while(Result::ok).filter(String::is_empty) {
            (&stream)
                .write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 2\r\n\r\nok")
                .unwrap();
        }
    });
    let mut allocations = Vec::new();
    for _ in 0..21 {
        let mut request =
            http::Request::get("/r/0").header("host", "a").body(http_body_util::Empty::new()).unwrap();
        request.headers_mut().reserve(16);
        let before = COUNTS.get().0;
        assert_eq!(service.handle(request, None).await.status(), 200);
        allocations.push(COUNTS.get().0 - before);
    }
    allocations.sort();
    assert_eq!(allocations[10], 1, "{allocations:?}");
}
