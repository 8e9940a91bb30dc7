//! The colours of pictures. The page's script has the same rules for a change.

use crate::analysis::{Site, Stacks};

pub const GROWTH: [u8; 3] = [214, 64, 48];
pub const SHRINKAGE: [u8; 3] = [44, 112, 200];
const PAPER: [u8; 3] = [243, 241, 238];

/// Returns `colour` as `#rrggbb`, at a `strength` from 0, which is almost white, to 1.
pub fn tint(colour: [u8; 3], strength: f64) -> String {
    let mix = |channel: usize| {
        let (paper, ink) = (f64::from(PAPER[channel]), f64::from(colour[channel]));
        (paper + (ink - paper) * strength) as u8
    };
    format!("#{:02x}{:02x}{:02x}", mix(0), mix(1), mix(2))
}

/// Returns red for growth and blue for shrinkage. The more of `gross` cancels out, the paler the colour is.
pub fn of_change(net: i64, gross: i64) -> String {
    tint(if net < 0 { SHRINKAGE } else { GROWTH }, 0.6 * net.unsigned_abs() as f64 / gross.max(1) as f64)
}

/// Returns a frame's colour: a hue for each module and a shade for each function. A script's lines are green, and
/// unnamed frames are greyish.
pub fn of_frame(stacks: &Stacks, site: &Site) -> String {
    const MODULES: [[u8; 3]; 5] = [[240, 140, 40], [232, 184, 32], [232, 110, 84], [206, 150, 84], [226, 120, 150]];
    const SCRIPTED: [u8; 3] = [84, 178, 110];
    const GREY: [u8; 3] = [184, 180, 176];
    let hash = |text: &str| crc32fast::hash(text.as_bytes()) as usize;
    let (module, function) = (&stacks[site.module], &stacks[site.function]);
    let colour = match module {
        "" if !site.is_named => GREY,
        _ if !site.is_named => {
            let hue = MODULES[hash(module) % MODULES.len()];
            std::array::from_fn(|at| hue[at] / 4 + GREY[at] / 4 * 3)
        }
        "" if site.is_scripted => SCRIPTED,
        "" => MODULES[hash(function) % MODULES.len()],
        _ => MODULES[hash(module) % MODULES.len()],
    };
    tint(colour, 0.5 + (hash(function) % 32) as f64 / 100.0)
}
