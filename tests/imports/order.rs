//! The first rule: a top-level module imports only from those before it in the table of layers.

use std::path::Path;

use super::Graph;

/// One message for each import against the table under `heading` in `page`, and for each mismatch of rows and modules.
pub fn order_violations(graph: &Graph, page: &str, heading: &str) -> Vec<String> {
    let layers = layers_under(page, heading);
    if layers.is_empty() {
        return vec![format!("there is no table of layers under {heading:?}")];
    }
    let mut violations = mismatched_rows(graph, &layers, heading);
    // The crate's root declares all the modules, so it stands above them.
    let rank = |file: &Path| match layer_of(graph, file) {
        _ if file == graph.root_file => Some(layers.len()),
        name => layers.iter().position(|layer| *layer == name),
    };
    for import in &graph.imports {
        let Some(own_rank) = rank(&import.file) else { continue };
        let reached = import.named_through.iter().chain([&import.defining_file]);
        if let Some(higher) = reached.filter(|file| rank(file) > Some(own_rank)).max_by_key(|file| rank(file)) {
            let (own_layer, higher_layer) = (layer_of(graph, &import.file), layer_of(graph, higher));
            violations.push(format!("{import}: {own_layer} may not import from {higher_layer}, which is above it"));
        }
    }
    violations.dedup();
    violations
}

/// The first cells of the first table in the section, which are names in backticks. The header's cell is not.
fn layers_under<'a>(page: &'a str, heading: &str) -> Vec<&'a str> {
    let section = page.lines().skip_while(|line| *line != heading).skip(1).take_while(|line| !line.starts_with("## "));
    let rows = section.skip_while(|line| !line.starts_with('|')).take_while(|line| line.starts_with('|'));
    let first_cells = rows.skip(2).filter_map(|row| row.split('|').nth(1));
    first_cells.map(|cell| cell.trim().trim_matches('`')).collect()
}

fn mismatched_rows(graph: &Graph, layers: &[&str], heading: &str) -> Vec<String> {
    let modules: Vec<_> = graph.top_level_files.iter().map(|file| layer_of(graph, file)).collect();
    let mut violations = Vec::new();
    for module in modules.iter().filter(|module| !layers.contains(&module.as_str())) {
        violations.push(format!("`{module}` has no row under {heading:?}"));
    }
    for (row, layer) in layers.iter().enumerate() {
        if !modules.iter().any(|module| module == layer) {
            violations.push(format!("the row `{layer}` under {heading:?} names no module"));
        } else if layers[..row].contains(layer) {
            violations.push(format!("`{layer}` has two rows under {heading:?}"));
        }
    }
    violations
}

/// The top-level module that `file` belongs to, as the table writes it: `arch/` or `settings.rs`.
fn layer_of(graph: &Graph, file: &Path) -> String {
    let inside = file.strip_prefix(&graph.folder).expect("a file of the crate").to_string_lossy();
    let Some((folder, _)) = inside.split_once('/') else { return inside.into_owned() };
    let file_beside_folder = format!("{folder}.rs");
    let is_declared_beside = graph.top_level_files.contains(&graph.folder.join(&file_beside_folder));
    if is_declared_beside { file_beside_folder } else { format!("{folder}/") }
}
