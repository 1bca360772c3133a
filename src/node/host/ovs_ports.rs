//! The ports of Open vSwitch's bridges, as rows of its database.

use reconcilers::db::{Atom, Column, Datum, Layout, Mutation, Op, Row, Table};
use reconcilers::net::IfName;
use reconcilers::plan::Change;
use reconcilers::state::{HostObject, OvsPort};

use super::database::{HostRows, RowCodec, fresh_uuid};

#[derive(Clone, Default)]
pub(super) struct OvsPorts;

impl RowCodec for OvsPorts {
    const LAYOUT: &'static Layout = &Layout {
        database: "Open_vSwitch",
        global: "Open_vSwitch",
        tables: &[
            Table { name: "Bridge", columns: &[Column::whole("name"), Column::whole("ports")] },
            Table {
                name: "Port",
                columns: &[
                    Column::whole("name"),
                    Column::whole("interfaces"),
                    Column::whole("tag"),
                    Column::whole("trunks"),
                    Column::keys("external_ids", &[OvsPort::SERVED]),
                ],
            },
            Table { name: "Interface", columns: &[Column::whole("type"), Column::whole("ofport")] },
            Table { name: "Mirror", columns: &[Column::whole("output_port")] },
        ],
    };

    fn operations(tables: &HostRows<Self>, change: &Change<HostObject>) -> Result<Vec<Op>, String> {
        let HostObject::OvsPort(port) = change.object() else { return Err("it is not a port".to_owned()) };
        let name = port.name.as_str();
        let (bridge, row) = tables
            .named("Bridge", port.bridge.as_str())
            .ok_or_else(|| format!("Open vSwitch has no bridge {}", port.bridge))?;
        let found =
            tables.named("Port", name).map(|(uuid, _)| uuid).filter(|uuid| row.uuids("ports").contains(uuid));
        let vlans = [("tag", port.tag.as_slice()), ("trunks", &port.trunks)];
        let vlans = vlans
            .map(|(column, tags)| (column, Datum::set(tags.iter().map(|&tag| Atom::Integer(tag.into())))));
        let served = Datum::map(port.served.as_deref().map(|served| (OvsPort::SERVED.into(), served.into())));
        Ok(match (change.is_removal(), found) {
            (true, None) => Vec::new(),
            (true, Some(uuid)) => {
                vec![Op::mutate("Bridge", bridge, [Mutation::Delete("ports", uuid.into())])]
            }
            (false, Some(uuid)) => {
                let keys = [
                    Mutation::Delete("external_ids", OvsPort::SERVED.into()),
                    Mutation::Insert("external_ids", served),
                ];
                vec![Op::update("Port", uuid, vlans), Op::mutate("Port", uuid, keys)]
            }
            (false, None) => {
                let (interface, uuid) = (fresh_uuid(), fresh_uuid());
                let port = Row::from_iter(vlans).with("name", name).with("interfaces", interface);
                vec![
                    Op::insert("Interface", interface, &Row::default().with("name", name)),
                    Op::insert("Port", uuid, &port.with("external_ids", served)),
                    Op::mutate("Bridge", bridge, [Mutation::Insert("ports", uuid.into())]),
                ]
            }
        })
    }
}

impl HostRows<OvsPorts> {
    /// Lists the ports of a bridge through which frames can leave the node.
    pub fn ports(&self, bridge: IfName) -> impl Iterator<Item = OvsPort> {
        let members =
            self.named("Bridge", bridge.as_str()).into_iter().flat_map(|(_, row)| row.uuids("ports"));
        members.filter_map(move |uuid| {
            let port = self.get("Port", uuid)?;
            let interface = self.get("Interface", *port.uuids("interfaces").get_min()?)?;
            let is_device =
                interface.text("type").is_none_or(|kind| matches!(&**kind, "system" | "dpdk" | "afxdp"));
            let tags = |column| {
                port.get(column).atoms().iter().filter_map(|atom| {
                    if let Atom::Integer(tag) = atom { u16::try_from(*tag).ok() } else { None }
                })
            };
            // A bond's name is no device's, and can be longer.
            let name = port.text("name").filter(|_| is_device)?;
            let name: String = name.chars().filter(char::is_ascii_graphic).take(15).collect();
            let is_mirrored_to = self.rows("Mirror").any(|(_, row)| row.uuids("output_port").contains(&uuid));
            // A bond lives while any of its members does.
            let ofport = (port.uuids("interfaces").into_iter())
                .find_map(|member| u32::try_from(self.get("Interface", member)?.integer("ofport")?).ok());
            Some(OvsPort {
                name: IfName::observed(&name.replace('/', "_"))?,
                bridge,
                tag: tags("tag").next(),
                trunks: tags("trunks").collect(),
                ofport: ofport.filter(|_| !is_mirrored_to),
                served: port.external_id(OvsPort::SERVED).map(ToString::to_string),
            })
        })
    }
}
