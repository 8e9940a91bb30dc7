//! Collects the paths that a piece of source writes. It works on tokens, so it sees into macros too.

use std::fmt;

use proc_macro2::{Spacing, TokenStream, TokenTree};
use syn::UseTree;

#[derive(Clone, PartialEq)]
pub enum Role {
    /// A `use` that brings the path into scope under this name.
    Binding(String),
    /// A `use` of all the names under the path.
    Glob,
    MacroCall,
    /// Any other place in code.
    Mention,
}

pub struct WrittenPath {
    pub segments: Vec<String>,
    pub line: usize,
    pub role: Role,
    pub is_re_export: bool,
}

impl WrittenPath {
    pub fn is_use(&self) -> bool {
        matches!(self.role, Role::Binding(_) | Role::Glob)
    }
}

impl fmt::Display for WrittenPath {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}{}", self.segments.join("::"), if self.role == Role::Glob { "::*" } else { "" })
    }
}

/// One path for each leaf of a `use` tree.
pub fn in_use_tree(tree: &UseTree, is_re_export: bool) -> Vec<WrittenPath> {
    let mut paths = Vec::new();
    let mut branches = vec![(Vec::new(), tree)];
    while let Some((mut segments, tree)) = branches.pop() {
        let (name, alias) = match tree {
            UseTree::Path(path) => {
                segments.push(path.ident.to_string());
                branches.push((segments, &path.tree));
                continue;
            }
            UseTree::Group(group) => {
                branches.extend(group.items.iter().rev().map(|item| (segments.clone(), item)));
                continue;
            }
            UseTree::Glob(glob) => {
                let line = glob.star_token.span.start().line;
                paths.push(WrittenPath { segments, line, role: Role::Glob, is_re_export });
                continue;
            }
            UseTree::Name(leaf) => (&leaf.ident, None),
            UseTree::Rename(leaf) => (&leaf.ident, Some(leaf.rename.to_string())),
        };
        if name != "self" || segments.is_empty() {
            segments.push(name.to_string());
        }
        let role = Role::Binding(alias.unwrap_or_else(|| segments[segments.len() - 1].clone()));
        paths.push(WrittenPath { segments, line: name.span().start().line, role, is_re_export });
    }
    paths
}

/// Every path in `tokens`, with lone names and the `use` lines of function bodies and macros.
pub fn in_tokens(tokens: TokenStream) -> Vec<WrittenPath> {
    let tokens = without_dollar_before_crate(tokens);
    let mut paths = Vec::new();
    let mut position = 0;
    while let Some(token) = tokens.get(position) {
        let (before, rest) = tokens.split_at(position);
        position += 1;
        if let TokenTree::Group(group) = token {
            paths.extend(in_tokens(group.stream()));
        } else if let Some((tree, length)) = leading_use_tree(rest) {
            paths.extend(in_use_tree(&tree, false));
            position += length;
        } else if matches!(token, TokenTree::Ident(_)) && can_begin_path(before) {
            paths.extend(leading_path(rest));
        }
    }
    paths
}

fn without_dollar_before_crate(stream: TokenStream) -> Vec<TokenTree> {
    let mut tokens = Vec::new();
    for token in stream {
        if is_word(&token, "crate") {
            tokens.pop_if(|last| is_punctuation(last, '$'));
        }
        tokens.push(token);
    }
    tokens
}

/// The tree of a `use` line at the start of `tokens`, and the number of tokens in the tree.
fn leading_use_tree(tokens: &[TokenTree]) -> Option<(UseTree, usize)> {
    let (_, rest) = tokens.split_first().filter(|(first, _)| is_word(first, "use"))?;
    let length = rest.iter().position(|token| is_punctuation(token, ';'))?;
    let tree = syn::parse2(rest[..length].iter().cloned().collect()).ok()?;
    Some((tree, length))
}

/// A name begins no path if it goes on with one, is being declared, or is a field, a lifetime or a macro's variable.
fn can_begin_path(before: &[TokenTree]) -> bool {
    match before {
        [.., first, second] if is_pair(first, second, ':') => false,
        [.., first, second] if is_pair(first, second, '.') => true,
        [.., last] => {
            !['.', '$', '\''].iter().any(|&sign| is_punctuation(last, sign))
                && !["fn", "let"].iter().any(|word| is_word(last, word))
        }
        [] => true,
    }
}

/// The path that begins with the first token, unless that is the label of a field or a parameter.
fn leading_path(tokens: &[TokenTree]) -> Option<WrittenPath> {
    let (first, mut rest) = tokens.split_first()?;
    let mut segments = vec![first.to_string()];
    while let [colon, second_colon, TokenTree::Ident(name), after @ ..] = rest
        && is_pair(colon, second_colon, ':')
    {
        segments.push(name.to_string());
        rest = after;
    }
    let role = match rest {
        [colon, second_colon, ..] if is_pair(colon, second_colon, ':') => Role::Mention,
        [colon, ..] if is_punctuation(colon, ':') && segments.len() == 1 => return None,
        [bang, TokenTree::Group(_), ..] if is_punctuation(bang, '!') => Role::MacroCall,
        _ => Role::Mention,
    };
    Some(WrittenPath { segments, line: first.span().start().line, role, is_re_export: false })
}

fn is_word(token: &TokenTree, word: &str) -> bool {
    matches!(token, TokenTree::Ident(name) if name == word)
}

fn is_punctuation(token: &TokenTree, sign: char) -> bool {
    matches!(token, TokenTree::Punct(punctuation) if punctuation.as_char() == sign)
}

/// Whether two tokens are one doubled sign, such as `::`.
fn is_pair(first: &TokenTree, second: &TokenTree, sign: char) -> bool {
    let is_joined = matches!(first, TokenTree::Punct(punctuation) if punctuation.spacing() == Spacing::Joint);
    is_joined && is_punctuation(first, sign) && is_punctuation(second, sign)
}
