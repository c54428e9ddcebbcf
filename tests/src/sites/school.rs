//! School boards of both kinds. A board's name is its number of posts.

use crate::http::{Reply, Request};

const PAGE_POSTS: usize = 10;
/// They head every page, and have their own place in the list too.
const PINNED: [usize; 2] = [1, 2];

pub fn login_page() -> Reply {
    html("<form action='/login'><p>로그인이 필요합니다</p><input name='id'></form>")
}

fn html(body: &str) -> Reply {
    Reply::new(200, format!("<!doctype html><title>학교</title>{body}"))
        .header("Content-Type", "text/html; charset=utf-8")
}

fn posts(total: usize, page: usize) -> impl Iterator<Item = usize> {
    PINNED.into_iter().chain((1..=total).rev().skip((page - 1) * PAGE_POSTS).take(PAGE_POSTS))
}

pub fn answer(request: &Request) -> Reply {
    let table =
        |class: &str, rows: String| html(&format!("<table class='{class}'><thead><tr><th>제목<tbody>{rows}</table>"));
    if request.path().ends_with("/na/ntt/selectNttList.do") {
        let total = request.number("bbsId");
        let row = |id: usize| {
            format!(
                "<tr><td><a class='nttInfoBtn' data-id='{id}'>\n 가정통신문 {id} </a><td class='date'>2026.10.{:02}",
                id % 28 + 1
            )
        };
        table("bbs_list", posts(total, request.number("currPage").min(total.div_ceil(PAGE_POSTS))).map(row).collect())
    } else if request.path().ends_with("/boardCnts/list.do") {
        let total = request.number("boardID");
        let row = |id| format!("<tr><td><a href='#' onclick=\"goView('{total}', '{id:04}', '0')\">공지 {id}</a>");
        table("board_list", posts(total, request.number("page")).map(row).collect())
    } else {
        html("<h1>학교</h1>")
    }
}
