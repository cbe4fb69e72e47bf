-- The rows of a state that commit e60a352 wrote, with migrations 001 to 005. Never edit it.
INSERT INTO "history" VALUES('','check',1,'alice/app.git','done','{"repo":"alice/app.git","full":false,"read_since":null}','["command line (git)"]','{"bytes_read":474,"full":true,"notes":[]}',NULL,NULL,1.79855388397190451622e+09,1.7985538839799871444e+09,1.79855388404384398462e+09);
INSERT INTO "history" VALUES('','restore',1,'alice/app.git','done','{"repo":"alice/app.git","ref":null,"commit":null,"event":null,"new_name":null}','["command line (git)"]','{"bytes_restored":0,"tips":[],"refs":[],"refs_made":0,"notes":[]}',NULL,NULL,1.79855388525958323478e+09,1.79855388526598429684e+09,1.79855388527623963356e+09);
INSERT INTO "history" VALUES('','inspect',1,'alice/app.git','done','{"repo":"alice/app.git"}','["command line (git)"]','{"total":118784,"parts":[{"kind":"branches","label":"Branches and tags","size":115,"note":null},{"kind":"unreachable","label":"Unreachable objects and spare copies","size":359,"note":"no date yet: a gc sets one once they are a tenth of the repository, or with --full"},{"kind":"other","label":"Indexes, refs and other files","size":118310,"note":"with the unused ends of disk blocks"}],"largest":[]}',NULL,NULL,1.79855388583043885233e+09,1.79855388583364820482e+09,1.79855388587547206881e+09);
INSERT INTO "history" VALUES('','erase',1,'/1111111111111111111111111111111111111111 (dry run)','done','{"ids":["1111111111111111111111111111111111111111"],"dry_run":true,"drop_refs":false}','["command line (git)"]','{"before":{"answer":"nowhere","searched":1,"found":[],"found_ids":[],"unread":[]},"after":null,"obstacles":[],"other_refs":[],"objects_erased":0,"notes":[]}',NULL,NULL,1.79855388643107771875e+09,1.7985538864401352405e+09,1.79855388644446539882e+09);
INSERT INTO "history" VALUES('','repair',1,'alice/app.git','failed','{"repo":"alice/app.git","source":null}','["command line (git)"]',NULL,'It is damaged. A ref is empty or garbled. It affects refs: refs/heads/bad. Run it again with --from CLONE, or with a bundle.','damaged',1.79855388698578619963e+09,1.79855388700231575965e+09,1.79855388713933444025e+09);
INSERT INTO "lines" VALUES('','gc',0,0,0);
INSERT INTO "lines" VALUES('','purge',0,0,0);
INSERT INTO "lines" VALUES('','inspect',0,1,1);
INSERT INTO "lines" VALUES('','restore',0,1,1);
INSERT INTO "lines" VALUES('','check',0,1,1);
INSERT INTO "lines" VALUES('','repair',0,1,1);
INSERT INTO "lines" VALUES('','share',0,0,0);
INSERT INTO "lines" VALUES('','find',0,0,0);
INSERT INTO "lines" VALUES('','erase',0,1,1);
