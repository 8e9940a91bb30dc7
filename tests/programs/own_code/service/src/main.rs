//! Serves requests in tasks, and leaks in async functions of two modules. Each is inlined into tokio's `poll`.

mod audit;
mod sessions;

use tokio::sync::mpsc;

async fn serve(user: usize, events: mpsc::UnboundedSender<audit::Event>) {
    sessions::remember(user).await;
    sessions::Cache.warm().await;
    audit::record(&events).await;
    std::mem::forget(std::hint::black_box([audit::label(), sessions::label()]));
}

fn main() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let (events, unread) = mpsc::unbounded_channel();
    runtime.block_on(async {
        for user in 0..256 {
            tokio::spawn(serve(user, events.clone())).await.unwrap();
        }
    });
    std::mem::forget(unread);
}
