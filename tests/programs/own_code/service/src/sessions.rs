use std::sync::Mutex;

static KEPT: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

pub async fn remember(user: usize) {
    tokio::task::yield_now().await;
    let session = vec![user as u8; 3000];
    KEPT.lock().unwrap().push(session);
}

pub struct Cache;

impl Cache {
    pub async fn warm(&self) {
        let page = async { vec![1; 1000] }.await;
        let copies: Vec<_> = (0..2).map(|_| page.clone()).collect();
        KEPT.lock().unwrap().extend(copies);
        KEPT.lock().unwrap().push(page);
    }
}

#[inline(always)]
pub fn label() -> Vec<u8> {
    vec![2; 200]
}
